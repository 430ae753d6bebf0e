//! Where temporary files go by default.

use std::{
    env,
    path::{Path, PathBuf},
};

use rustix::fs::{Access, access};

/// The system's temporary folder, unless its files would take the memory that a spill is to save.
pub(super) fn on_disk() -> PathBuf {
    on_disk_or(env::temp_dir())
}

fn on_disk_or(usual: PathBuf) -> PathBuf {
    if !is_in_memory(&usual) {
        return usual;
    }
    let others = [Some("/var/tmp".into()), Some("/tmp".into()), env::home_dir(), Some(".".into())];
    let is_usable = |folder: &PathBuf| {
        access(folder, Access::WRITE_OK | Access::EXEC_OK).is_ok() && !is_in_memory(folder)
    };
    others.into_iter().flatten().find(is_usable).unwrap_or(usual)
}

#[cfg(target_os = "linux")]
fn is_in_memory(folder: &Path) -> bool {
    // From statfs(2).
    const TMPFS: u32 = 0x0102_1994;
    const RAMFS: u32 = 0x8584_58f6;
    rustix::fs::statfs(folder).is_ok_and(|system| matches!(system.f_type as u32, TMPFS | RAMFS))
}

#[cfg(not(target_os = "linux"))]
fn is_in_memory(_folder: &Path) -> bool {
    false
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_folder_in_memory_gives_way_to_one_on_a_disk() {
        let in_memory = Path::new("/dev/shm");
        let has_disk = !is_in_memory(Path::new("."));
        assert_eq!(is_in_memory(&on_disk_or(in_memory.into())), !has_disk);
    }
}
