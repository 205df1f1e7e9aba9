//! A mount's life, and its manners, through the kernel.

use crate::support::*;

#[test]
fn a_strided_view_of_a_zarr_array_reads_through_a_mount() {
    let folder = Folder::new();
    folder.write_zarr("a.zarr", &[4, 6], &[3, 4], &counting(24));
    let mount = folder.mount("sources.a.path = 'a.zarr'\nviews.v = { source = 'a', slice = '1:, ::-4' }");
    assert_eq!(mount.values::<i32>("v.bin"), [11, 7, 17, 13, 23, 19]);
    assert_eq!(mount.stat("chunks_decoded"), 4);
    assert_eq!(mount.errors(), "");
}
