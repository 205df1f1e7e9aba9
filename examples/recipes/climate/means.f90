! Prints the mean of the southern half of each time step, and then that of the third step again.
!
!     gfortran means.f90 -o means && arrayfs run -- ./means {}
program means
  implicit none
  real(4), parameter :: missing = -9999
  real(4) :: a(72, 36)  ! as `arrayfs ls` prints it: (lon, lat)
  character(4096) :: mount
  integer :: records, flat, length, status

  call get_command_argument(1, mount)

  open (newunit=records, file=trim(mount)//'/t2m.unf', form='unformatted', action='read', status='old')
  do
    read (records, iostat=status) a
    if (is_iostat_end(status)) exit
    if (status /= 0) error stop 'cannot read t2m.unf'
    print *, southern_mean()
  end do

  ! The raw file has no markers, so its steps can be read in any order.
  inquire (iolength=length) a
  open (newunit=flat, file=trim(mount)//'/t2m.bin', access='direct', recl=length, action='read', status='old')
  read (flat, rec=3) a
  print *, southern_mean()

contains

  real(8) function southern_mean()
    southern_mean = sum(real(a(:, :18), 8), mask=a(:, :18) /= missing)/count(a(:, :18) /= missing)
  end function
end program
