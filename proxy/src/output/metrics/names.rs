//! The values of a label that traffic chooses, bounded in length and in number.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::output::Escaped;
use crate::session::Workload;

/// A `T` for each name that has a place, and one for all the rest.
///
/// A place is held, for a [`TERM`], by a workload that uses the name, and none holds more than its
/// [`SHARE`]. One that nobody holds keeps its counts until a new name needs it.
#[derive(Clone, Debug, Default)]
pub(super) struct Names<T> {
    places: BTreeMap<Arc<str>, Place<T>>,
    other: Option<T>,
}

#[derive(Clone, Debug)]
struct Place<T> {
    value: T,
    /// A workload's id.
    holder: Arc<str>,
    since: Instant,
}

impl<T: Default> Names<T> {
    /// Where to count a name that `workload` has just used.
    pub(super) fn entry(&mut self, name: Option<&str>, workload: &Workload) -> &mut T {
        let label = name.map(label).filter(|label| label != OTHER);
        if let Some(label) = &label {
            self.hold(label, &workload.id);
        }
        match label.and_then(|label| self.places.get_mut(label.as_str())) {
            Some(place) => &mut place.value,
            None => self.other.get_or_insert_default(),
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &T)> {
        let named = (self.places.iter()).map(|(name, place)| (&**name, &place.value));
        named.chain(self.other.iter().map(|value| (OTHER, value)))
    }

    /// Makes `holder` the holder of the label's place, if there can be one and its share allows.
    fn hold(&mut self, label: &str, holder: &str) {
        let now = Instant::now();
        let place = self.places.get(label);
        if place.is_some_and(|place| now - place.since < RENEWAL) {
            return;
        }
        let is_held = |place: &&Place<T>| *place.holder == *holder && now - place.since < TERM;
        let has_room = place.as_ref().is_some_and(is_held)
            || self.places.values().filter(is_held).count() < SHARE;
        if !has_room {
            return;
        }
        if let Some(place) = self.places.get_mut(label) {
            (place.holder, place.since) = (holder.into(), now);
        } else if self.places.len() < PLACES || self.free_one(now) {
            let place = Place {
                value: T::default(),
                holder: holder.into(),
                since: now,
            };
            self.places.insert(label.into(), place);
        }
    }

    /// Forgets the name that has gone longest without a holder, if any has none.
    fn free_one(&mut self, now: Instant) -> bool {
        let oldest = self.places.iter().min_by_key(|(_, place)| place.since);
        let lapsed = oldest.filter(|(_, place)| now - place.since >= TERM);
        let name = lapsed.map(|(name, _)| name.clone());
        name.is_some_and(|name| self.places.remove(&name).is_some())
    }
}

/// The encoder escapes what the format requires, but a scrape is read on terminals too.
fn label(name: &str) -> String {
    let mut label = Escaped(&name[..name.floor_char_boundary(LONGEST)]).to_string();
    label.truncate(label.floor_char_boundary(LONGEST));
    label
}

/// As in a session's totals.
const OTHER: &str = "other";
/// In bytes. It is the longest that MCP advises for a tool's name.
const LONGEST: usize = 128;
const PLACES: usize = 512;
const SHARE: usize = PLACES / 4;
const TERM: Duration = Duration::from_secs(60 * 60);
/// A name in steady use is spared the count of its holder's places for this long.
const RENEWAL: Duration = Duration::from_secs(60);

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    /// Counts one use of each of these numbered names.
    fn send(names: &mut Names<u64>, workload: &str, prefix: &str, count: usize) {
        let workload = Workload {
            id: workload.into(),
            ..Workload::default()
        };
        for number in 0..count {
            *names.entry(Some(&format!("{prefix}{number}")), &workload) += 1;
        }
    }

    fn count_of(names: &Names<u64>, name: &str) -> Option<u64> {
        let mut all = names.iter();
        all.find_map(|(known, count)| (known == name).then_some(*count))
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_of_names_takes_only_its_workloads_share() {
        let mut names = Names::default();
        send(&mut names, "hostile", "junk", 1000);
        send(&mut names, "honest", "add", 1);
        assert_eq!(names.iter().count(), SHARE + 2);
        assert_eq!(count_of(&names, "add0"), Some(1));
        assert_eq!(count_of(&names, OTHER), Some(1000 - SHARE as u64));
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_table_gives_up_only_names_that_nobody_holds() {
        let mut names = Names::default();
        send(&mut names, "honest", "add", 1);
        for life in ["a", "b", "c", "d"] {
            send(&mut names, life, life, SHARE);
        }
        send(&mut names, "honest", "new", 1);
        assert_eq!(names.places.len(), PLACES);
        assert_eq!(count_of(&names, "new0"), None);

        // The last of the flooders stays, and tries to keep the names of those that have gone.
        for _ in 0..6 {
            advance(TERM / 4).await;
            for prefix in ["a", "b", "c", "d"] {
                send(&mut names, "d", prefix, SHARE);
            }
            send(&mut names, "honest", "add", 1);
        }
        send(&mut names, "honest", "new", 100);
        assert_eq!(names.places.len(), PLACES);
        assert_eq!(count_of(&names, "new99"), Some(1));
        assert_eq!(count_of(&names, "add0"), Some(7));
    }

    #[tokio::test(start_paused = true)]
    async fn a_rare_name_keeps_its_count_while_there_is_room() {
        let mut names = Names::default();
        send(&mut names, "one", "rare", 1);
        advance(TERM * 24).await;
        send(&mut names, "two", "busy", SHARE);
        send(&mut names, "two", "rare", 1);
        assert_eq!(count_of(&names, "rare0"), Some(2));
    }

    #[test]
    fn no_two_series_have_one_label() {
        let (mut names, workload) = (Names::<u64>::default(), Workload::default());
        let long = format!("x{}", "é".repeat(100));
        for name in [Some(&*long), Some(&long[..151]), Some(OTHER), None] {
            *names.entry(name, &workload) += 1;
        }
        let all: Vec<_> = names.iter().collect();
        assert_eq!(all, [(&long[..127], &2), (OTHER, &2)]);
    }
}
