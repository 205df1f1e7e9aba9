//! The kernel's side of a mount: the only place that knows fuser and errno.

mod adapter;
mod inodes;
mod linger;
mod point;
mod server;

use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fuser::{MountOption, Session, SessionACL};

use self::adapter::Adapter;
pub use self::inodes::{Inodes, OPEN_FOR_WRITING};
use self::linger::Linger;
pub use self::point::{MountPoint, State};
use self::server::Server;
use crate::threads::cores;
use crate::tree::Tree;
use crate::{Error, Result, err};

const FILESYSTEM_NAME: &str = "arrayfs";
/// The `ioctl` that has a mount's process save what it can and end. It carries no data.
const END_COMMAND: u32 = 0xaf01;

/// A mounted tree, which other threads serve.
pub struct Mount {
    point: PathBuf,
    /// Tells it from a later mount on the same folder.
    device: Option<u64>,
    inodes: Arc<Inodes>,
}

impl Mount {
    /// Returns once the mount can be read. `ended` is called if it is unmounted from outside.
    pub fn new(
        tree: Tree,
        point: &Path,
        allow_other: bool,
        ended: impl FnOnce() + Send + 'static,
    ) -> Result<Self> {
        let mut config = fuser::Config::default();
        let name = FILESYSTEM_NAME.to_owned();
        config.mount_options =
            vec![MountOption::FSName(name.clone()), MountOption::Subtype(name), MountOption::NoAtime];
        config.mount_options.push(if tree.is_writable() { MountOption::RW } else { MountOption::RO });
        if allow_other {
            config.acl = SessionACL::All;
            config.mount_options.push(MountOption::DefaultPermissions);
        }
        let threads = (cores() + 1).clamp(3, 16);
        config.n_threads = Some(threads);

        let (inodes, linger) = (Arc::new(Inodes::new(tree)), Arc::new(Linger::new()));
        let server = Server::new(&inodes);
        let session = Session::new(Adapter::new(server.clone(), threads, &linger), point, &config);
        let session = session.map_err(|error| {
            explain_refusal(error, allow_other).context(format_args!("cannot mount on {}", point.display()))
        })?;
        server.notifier.get_or_init(|| session.notifier());
        linger.watch(session.as_fd().try_clone_to_owned()?);
        std::thread::spawn(move || {
            if let Err(error) = session.run() {
                log::error!("the connection to the kernel failed: {error}");
            }
            ended();
        });
        Ok(Self { point: point.into(), device: device_at(point), inodes })
    }

    pub fn tree(&self) -> &Tree {
        &self.inodes.tree
    }

    /// Saves what has been written, and takes the mount away at once. Files that are still open
    /// fail when the process ends.
    pub fn detach(&self) -> Result<()> {
        if self.device.zip(device_at(&self.point)).is_some_and(|(ours, there)| ours != there) {
            return self.tree().flush_all();
        }
        let point = MountPoint::at(&self.point)?;
        if self.tree().is_writable() {
            point.save_mapped_pages(&self.inodes.open_for_writing());
            // Whoever sees the mount go may read the source at once. A failure shows again below.
            let _ = self.tree().flush_all();
        }
        let detached = point.detach();
        self.tree().flush_all().and(detached)
    }
}

fn device_at(point: &Path) -> Option<u64> {
    point.metadata().ok().map(|metadata| metadata.dev())
}

fn explain_refusal(error: std::io::Error, allow_other: bool) -> Error {
    const CONTAINER: &str = "in a container, start it with `--device /dev/fuse --cap-add SYS_ADMIN`";
    const WITHOUT: &str = "`arrayfs cat` and `arrayfs export` work with no FUSE";
    let device = std::fs::File::options().read(true).write(true).open("/dev/fuse");
    let text = error.to_string();
    match device.map_err(|error| error.kind()) {
        Err(std::io::ErrorKind::NotFound) => {
            err!("there is no /dev/fuse").cure(format!("run `sudo modprobe fuse`, or {CONTAINER}. {WITHOUT}"))
        }
        Err(_) => err!("this user may not open /dev/fuse")
            .cure(format!("ask for `chmod 666 /dev/fuse`, its usual mode, or {CONTAINER}. {WITHOUT}")),
        Ok(_) if error.kind() == std::io::ErrorKind::NotFound => {
            err!("mounting needs `fusermount3`, which is not installed")
                .cure(format!("install the fuse3 package, or {CONTAINER}. {WITHOUT}"))
        }
        Ok(_) if allow_other && text.contains("allow_other") => {
            err!("only root may let other users in").cure("add the line `user_allow_other` to /etc/fuse.conf")
        }
        Ok(_) => Error::new(text.trim())
            .cure(format!("mount on a folder that you own, and {CONTAINER}. {WITHOUT}")),
    }
}
