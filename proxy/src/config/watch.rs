//! Notices when the config file has changed, and is whole.
//!
//! It goes by content, so it does not matter how a file or the links to it were replaced.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify, WatchDescriptor};
use tokio::time::Instant;

use super::source::{Source, unreadable};
use crate::error::Error;

/// A config file, to be [`look`](Self::look)ed at after each [`pause`](Self::pause).
pub(crate) struct Watch {
    /// As it was at start.
    first: Source,
    /// Otherwise it cannot be read twice.
    is_file: bool,
    /// Without it, only the wait for the content to settle guards against half a file.
    writers: Option<Writers>,
    /// What was last given out, and what the last look found.
    reported: Sight,
    latest: Sight,
    /// When the looks began to find that.
    since: Instant,
    /// The file is to be given out even if it has not changed.
    is_asked_for: bool,
    /// There has been a config that a blank file would undo.
    has_had_text: bool,
}

#[derive(Clone, PartialEq, Eq)]
enum Sight {
    Whole(Source),
    Unreadable(String),
    BeingWritten,
}

impl Watch {
    pub(crate) fn new(first: Source) -> Self {
        let is_file = first.is_file();
        Self {
            writers: is_file.then(|| Writers::new(&first.path)).flatten(),
            is_file,
            reported: Sight::Whole(first.clone()),
            latest: Sight::Whole(first.clone()),
            since: Instant::now(),
            has_had_text: !first.is_blank(),
            first,
            is_asked_for: false,
        }
    }

    /// Has the file given out once it is whole, though it may not have changed.
    pub(crate) fn ask(&mut self) {
        self.is_asked_for = true;
    }

    /// How long to wait before the next look.
    pub(crate) fn pause(&self) -> Duration {
        if self.is_asked_for { ASKED } else { POLL }
    }

    /// Gives the file, or what is wrong with it, once for each change. A change counts when two
    /// looks in a row have found the same.
    pub(crate) fn look(&mut self) -> Option<Result<Source, Error>> {
        let sight = self.sight();
        if std::mem::replace(&mut self.latest, sight) != self.latest {
            self.since = Instant::now();
            return None;
        }
        let may_end_soon = self.latest == Sight::BeingWritten && self.since.elapsed() < LONG_WRITE;
        let is_news = self.latest != self.reported && !may_end_soon;
        if !std::mem::take(&mut self.is_asked_for) && !is_news {
            return None;
        }
        self.reported = self.latest.clone();
        let path = &self.first.path;
        Some(match &self.latest {
            Sight::Whole(source) if source.is_blank() && self.has_had_text => {
                let problem = format!("{} is empty", path.display());
                Err(Error::new(problem).help("for the defaults, write `{}` or a comment in it"))
            }
            Sight::Whole(source) => {
                self.has_had_text = !source.is_blank();
                Ok(source.clone())
            }
            Sight::Unreadable(cause) => {
                Err(unreadable(path, cause).help("it is read as soon as it can be"))
            }
            Sight::BeingWritten => Err(unreadable(path, &"it is being written")
                .help("it is read when its writer closes it; if it has none, `touch` it")),
        })
    }

    fn sight(&mut self) -> Sight {
        if !self.is_file {
            return Sight::Whole(self.first.clone());
        }
        let path = &self.first.path;
        let read = Source::read_again(path);
        // Afterwards, so that it knows of every write that the read can have seen.
        let is_open = (self.writers.as_mut()).is_some_and(|writers| writers.is_open(path));
        match read.map(Sight::Whole) {
            Ok(sight) if is_open && sight != self.reported => Sight::BeingWritten,
            Ok(sight) => sight,
            Err(error) => Sight::Unreadable(error.to_string()),
        }
    }
}

/// Knows whether the file has been written to and not yet closed. Its writer may pause for any time,
/// and the first half of a config is often a valid one.
struct Writers {
    inotify: Inotify,
    /// Only this sees a writer that reaches the file by another name, as outside a bind mount.
    file: Option<WatchDescriptor>,
    /// Only this sees the first writes to a new file of that name.
    directory: Option<(WatchDescriptor, OsString)>,
    is_open: bool,
}

impl Writers {
    fn new(path: &Path) -> Option<Self> {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC);
        let warn = |error: &Errno| {
            let path = path.display();
            tracing::warn!("cannot see who is writing {path}, so replace it by a rename: {error}");
        };
        let mut writers = Self {
            inotify: inotify.inspect_err(warn).ok()?,
            file: None,
            directory: None,
            is_open: false,
        };
        writers.follow(path);
        Some(writers)
    }

    fn is_open(&mut self, path: &Path) -> bool {
        for _ in 0..MAX_READS {
            let Ok(events) = self.inotify.read_events() else {
                break;
            };
            for event in events {
                let is_named = |(directory, name): &(_, _)| {
                    event.wd == *directory && event.name.as_ref() == Some(name)
                };
                let is_its =
                    self.file == Some(event.wd) || self.directory.as_ref().is_some_and(is_named);
                if is_its && event.mask.intersects(EVENTS) {
                    self.is_open = event.mask.contains(Flags::IN_MODIFY);
                } else if event.mask.contains(Flags::IN_Q_OVERFLOW) {
                    // The close may be among what was lost.
                    self.is_open = false;
                }
            }
        }
        self.follow(path);
        self.is_open
    }

    /// Moves the watches to where `path` leads now. While it leads nowhere, they stay.
    fn follow(&mut self, path: &Path) {
        let Ok(real) = path.canonicalize() else {
            return;
        };
        let watch = |path: &Path| self.inotify.add_watch(path, EVENTS).ok();
        let file = watch(&real);
        let name = real.file_name().map(OsString::from);
        let directory = real.parent().and_then(watch).zip(name);
        self.is_open &= directory == self.directory;

        let held = |file: Option<_>, directory: &Option<(_, _)>| {
            [file, directory.as_ref().map(|(watch, _)| *watch)]
        };
        let kept = held(file, &directory);
        for old in held(self.file, &self.directory) {
            if let Some(old) = old.filter(|_| !kept.contains(&old)) {
                // It fails if what it watched is gone, and it with that.
                let _ = self.inotify.rm_watch(old);
            }
        }
        (self.file, self.directory) = (file, directory);
    }
}

/// A write, and all that ends one.
const EVENTS: Flags = (Flags::IN_MODIFY.union(Flags::IN_CLOSE_WRITE))
    .union(Flags::IN_MOVED_TO)
    .union(Flags::IN_DELETE);

/// Each takes up to 4 KiB, so this empties a full queue, but a busy directory cannot keep it going.
const MAX_READS: usize = 256;

/// Longer than an editor leaves a file absent or empty, and shorter than a person waits.
const POLL: Duration = Duration::from_millis(500);
/// After this, whoever has changed the file is told why nothing happens.
const LONG_WRITE: Duration = Duration::from_secs(10);
/// Whoever sends a signal has, as a rule, finished writing.
const ASKED: Duration = Duration::from_millis(50);

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::io::Write;
    use std::os::unix::fs::symlink;
    use std::path::PathBuf;

    use nix::sys::stat::Mode;
    use tempfile::TempDir;

    use super::*;

    fn watched() -> (TempDir, PathBuf, Watch) {
        let directory = TempDir::new().unwrap();
        let path = directory.path().join("weir.yaml");
        fs::write(&path, "first").unwrap();
        let watch = Watch::new(Source::read(&path).unwrap());
        (directory, path, watch)
    }

    /// All that a few looks give out.
    fn news(watch: &mut Watch) -> String {
        let given = (0..5).filter_map(|_| watch.look()).map(|read| match read {
            Ok(source) => String::from_utf8(source.bytes).unwrap(),
            Err(error) => error.problem().rsplit("weir.yaml").next().unwrap().into(),
        });
        given.collect::<Vec<String>>().join("|")
    }

    /// A child that another test is starting may hold a copy of a writer's descriptor for a moment.
    #[track_caller]
    fn assert_news(watch: &mut Watch, expected: &str) {
        let mut tries = (0..6000).map(|_| {
            std::thread::sleep(Duration::from_millis(10));
            news(watch)
        });
        assert_eq!(tries.find(|news| !news.is_empty()).unwrap(), expected);
    }

    #[test]
    fn each_way_of_saving_is_given_out_once() {
        let (directory, path, mut watch) = watched();
        fs::write(&path, "first").unwrap();
        assert_eq!(news(&mut watch), "");
        fs::write(&path, "in place").unwrap();
        assert_news(&mut watch, "in place");
        let draft = directory.path().join("draft");
        fs::write(&draft, "renamed").unwrap();
        fs::rename(&draft, &path).unwrap();
        assert_news(&mut watch, "renamed");
        fs::remove_file(&path).unwrap();
        assert_news(&mut watch, ": No such file or directory (os error 2)");
        fs::write(&path, "renamed").unwrap();
        assert_news(&mut watch, "renamed");
        watch.ask();
        assert_eq!(news(&mut watch), "renamed");
    }

    #[test]
    fn a_config_map_is_followed_through_its_swaps() {
        let directory = TempDir::new().unwrap();
        let at = |name: &str| directory.path().join(name);
        let swap = |version: &str| {
            fs::create_dir(at(version)).unwrap();
            fs::write(at(version).join("weir.yaml"), version).unwrap();
            symlink(version, at("..data_tmp")).unwrap();
            fs::rename(at("..data_tmp"), at("..data")).unwrap();
        };
        swap("..1");
        symlink("..data/weir.yaml", at("weir.yaml")).unwrap();
        let mut watch = Watch::new(Source::read(&at("weir.yaml")).unwrap());
        for (old, new) in [("..1", "..2"), ("..2", "..3")] {
            swap(new);
            fs::remove_dir_all(at(old)).unwrap();
            assert_news(&mut watch, new);
        }
    }

    #[test]
    fn half_a_file_waits_for_its_writer_however_long_that_pauses() {
        for is_new_file in [false, true] {
            let (_directory, path, mut watch) = watched();
            if is_new_file {
                fs::remove_file(&path).unwrap();
            }
            let mut file = File::create(&path).unwrap();
            file.write_all(b"half").unwrap();
            assert_eq!(news(&mut watch), "");
            watch.ask();
            assert_eq!(news(&mut watch), ": it is being written");
            file.write_all(b", and the rest").unwrap();
            drop(file);
            assert_news(&mut watch, "half, and the rest");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_change_that_waits_long_for_its_writer_is_reported_once() {
        let (_directory, path, mut watch) = watched();
        let mut file = File::create(&path).unwrap();
        for (text, expected) in [
            ("first", ""),
            (", more", ": it is being written"),
            ("!", ""),
        ] {
            file.write_all(text.as_bytes()).unwrap();
            assert_eq!(news(&mut watch), "");
            tokio::time::advance(LONG_WRITE).await;
            assert_eq!(news(&mut watch), expected);
        }
        drop(file);
        assert_news(&mut watch, "first, more!");
    }

    #[test]
    fn a_blank_file_is_refused_and_a_pipe_is_not_waited_for() {
        let (_directory, path, mut watch) = watched();
        fs::write(&path, "\u{feff}\r\n").unwrap();
        assert_news(&mut watch, " is empty");
        fs::remove_file(&path).unwrap();
        nix::unistd::mkfifo(&path, Mode::S_IRWXU).unwrap();
        assert_news(&mut watch, ": it is no longer a regular file");
    }

    #[test]
    fn what_came_from_a_descriptor_is_not_read_again() {
        let (path, bytes) = ("/dev/stdin".into(), "first".into());
        let mut watch = Watch::new(Source { path, bytes });
        assert_eq!(news(&mut watch), "");
        watch.ask();
        assert_eq!(news(&mut watch), "first");
    }
}
