//! The disk cache. Whatever goes wrong with it costs time and nothing else.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::time::SystemTime;

const MOST_BYTES: u64 = 512 << 20;
/// What even the smallest file takes of a disk.
const BLOCK_BYTES: u64 = 4096;
/// Pruning looks at every file, so it is done about this often while the cache fills once.
const PRUNINGS: u64 = 64;
const SUFFIX: &str = ".gpuloom";

/// Where compiled programs are kept: `GPULOOM_CACHE_DIR`, or `gpuloom` in the user's cache folder.
pub fn cache_folder() -> Option<PathBuf> {
    let chosen = std::env::var_os("GPULOOM_CACHE_DIR").filter(|folder| !folder.is_empty());
    chosen.map(PathBuf::from).or_else(|| Some(dirs::cache_dir()?.join("gpuloom")))
}

/// A file holds a checksum of its key and its contents, then the contents.
#[derive(Clone)]
pub(super) struct Cache {
    folder: Option<PathBuf>,
    most_bytes: u64,
}

pub(super) struct Key(blake3::Hash);

impl Key {
    pub fn new(parts: &[&str]) -> Key {
        let mut hasher = blake3::Hasher::new();
        for part in parts {
            hasher.update(&part.len().to_le_bytes()).update(part.as_bytes());
        }
        Key(hasher.finalize())
    }

    fn checksum(&self, contents: &[u8]) -> blake3::Hash {
        blake3::keyed_hash(self.0.as_bytes(), contents)
    }
}

impl Cache {
    pub fn new() -> Cache {
        Cache { folder: cache_folder(), most_bytes: MOST_BYTES }
    }

    fn path(&self, key: &Key) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(format!("{}{SUFFIX}", key.0.to_hex())))
    }

    pub fn get(&self, key: &Key) -> Option<Vec<u8>> {
        let (mut file, mut checksum, mut contents) =
            (File::open(self.path(key)?).ok()?, [0; 32], vec![]);
        file.read_exact(&mut checksum).and_then(|()| file.read_to_end(&mut contents)).ok()?;
        // The oldest files are the first to go.
        let _ = file.set_modified(SystemTime::now());
        (key.checksum(&contents) == checksum).then_some(contents)
    }

    pub fn put(&self, key: &Key, contents: &[u8]) {
        // Drawing lots by the key needs no count that processes would have to share.
        let lot: u64 = bytemuck::pod_read_unaligned(&key.0.as_bytes()[..8]);
        let is_due = lot % (self.most_bytes / PRUNINGS) < BLOCK_BYTES.max(contents.len() as u64);
        if self.write(key, contents).is_ok() && is_due {
            let _ = self.prune();
        }
    }

    fn write(&self, key: &Key, contents: &[u8]) -> io::Result<()> {
        let (Some(folder), Some(path)) = (&self.folder, self.path(key)) else { return Ok(()) };
        fs::create_dir_all(folder)?;
        let mut draft = tempfile::Builder::new().suffix(SUFFIX).tempfile_in(folder)?;
        draft.write_all(key.checksum(contents).as_bytes())?;
        draft.write_all(contents)?;
        draft.persist(path)?;
        Ok(())
    }

    fn prune(&self) -> io::Result<()> {
        let Some(folder) = &self.folder else { return Ok(()) };
        let ours = fs::read_dir(folder)?.flatten().filter_map(|entry| {
            let metadata = entry.metadata().ok()?;
            let is_ours = entry.file_name().to_str()?.ends_with(SUFFIX);
            is_ours.then_some((metadata.modified().ok()?, metadata.len(), entry.path()))
        });
        let mut files: Vec<_> = ours.collect();
        files.sort_unstable_by(|a, b| b.cmp(a));
        let mut total = 0;
        for (_, bytes, path) in files {
            total += bytes.max(BLOCK_BYTES);
            if total > self.most_bytes {
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[test]
    fn the_least_recently_used_entries_make_room_and_other_files_stay() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache { folder: Some(folder.path().into()), most_bytes: 10_000 };
        fs::write(folder.path().join("notes.txt"), [0; 9000]).unwrap();
        let keys = ["a", "b", "c"].map(|name| Key::new(&[name]));
        for (key, age) in keys.iter().zip([200, 100]) {
            cache.put(key, &[7; 1000]);
            let file = File::open(cache.path(key).unwrap()).unwrap();
            file.set_modified(SystemTime::now() - Duration::from_secs(age)).unwrap();
        }
        assert_eq!(cache.get(&keys[0]), Some(vec![7; 1000]));
        cache.put(&keys[2], &[8; 1000]);
        assert_eq!(keys.each_ref().map(|key| cache.get(key).is_some()), [true, false, true]);
        assert!(folder.path().join("notes.txt").exists());
    }

    #[test]
    fn many_small_entries_stay_near_the_limit() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache { folder: Some(folder.path().into()), most_bytes: 512 * BLOCK_BYTES };
        (0..2000).for_each(|number| cache.put(&Key::new(&[&number.to_string()]), b"note"));
        assert!((512..576).contains(&fs::read_dir(folder.path()).unwrap().count()));
    }

    #[test]
    fn an_entry_under_another_key_is_not_served() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache { folder: Some(folder.path().into()), most_bytes: MOST_BYTES };
        let (first, second) = (Key::new(&["ab", "c"]), Key::new(&["a", "bc"]));
        cache.put(&first, b"first");
        fs::copy(cache.path(&first).unwrap(), cache.path(&second).unwrap()).unwrap();
        assert_eq!(cache.get(&second), None);
    }
}
