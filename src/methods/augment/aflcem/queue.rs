//! AFL's queue, which decides which crashing input AFLcem mutates next, and for how long.

use std::sync::Arc;

use rand::RngExt;

use crate::methods::augment::Rng;

/// Energy is a percentage of the ordinary number of runs.
pub const MAX_ENERGY: u64 = 1600;

/// The edges that a run took, one bit each.
pub struct Edges(Box<[u64]>);

impl Edges {
    pub fn from_run(counters: &[u8]) -> Self {
        let bits = |chunk: &[u8]| {
            let taken = chunk.iter().rev().map(|&count| u64::from(count != 0));
            taken.fold(0, |word, bit| word << 1 | bit)
        };
        Self(counters.chunks(64).map(bits).collect())
    }

    fn has(&self, edge: usize) -> bool {
        self.0[edge / 64] >> (edge % 64) & 1 != 0
    }

    fn count(&self) -> u64 {
        self.0.iter().map(|word| u64::from(word.count_ones())).sum()
    }
}

/// A crashing input in the queue.
struct QueueEntry {
    bytes: Arc<[u8]>,
    /// The cost of one run, in any unit that all entries share.
    effort: u64,
    edge_count: u64,
    /// The number of generations between the seed and this entry.
    depth: u32,
    /// The cycles that it missed by being found late, for which it gets extra energy.
    handicap: u32,
    /// Whether it is in the small set of cheap entries that together take every edge.
    favoured: bool,
    fuzzed: bool,
}

impl QueueEntry {
    fn cost(&self) -> u64 {
        self.effort * self.bytes.len() as u64
    }
}

/// One worker's next piece of work.
pub struct Turn {
    pub index: usize,
    pub bytes: Arc<[u8]>,
    /// Whether the entry has had no turn before.
    pub is_first: bool,
    pub energy: u64,
    pub depth: u32,
    /// The number of this pass through the queue, from 1.
    pub cycle: u32,
}

#[derive(Default)]
pub struct Queue {
    entries: Vec<QueueEntry>,
    /// For each edge, the cheapest entry that takes it. An entry's edges are held only here, so
    /// they are freed when it is no longer the cheapest for any.
    cheapest: Vec<Option<(usize, Arc<Edges>)>>,
    favourites_stale: bool,
    unfuzzed_favourites: usize,
    total_effort: u64,
    total_edges: u64,
    cursor: usize,
    cycles_done: u32,
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn add(&mut self, bytes: Arc<[u8]>, edges: Edges, effort: u64, depth: u32) {
        let entry = QueueEntry {
            bytes,
            effort: effort.max(1),
            edge_count: edges.count(),
            depth,
            handicap: self.cycles_done,
            favoured: false,
            fuzzed: false,
        };
        self.total_effort += entry.effort;
        self.total_edges += entry.edge_count;
        self.entries.push(entry);
        self.cheapest.resize(edges.0.len() * 64, None);
        self.update_cheapest(self.entries.len() - 1, &Arc::new(edges));
    }

    /// Replaces an entry by a shorter input with the same coverage.
    pub fn shorten(&mut self, index: usize, bytes: Arc<[u8]>) {
        self.entries[index].bytes = bytes;
        let mut held = self.cheapest.iter().flatten();
        if let Some((_, edges)) = held.find(|(owner, _)| *owner == index).cloned() {
            self.update_cheapest(index, &edges);
        }
    }

    pub fn random_input(&self, rng: &mut Rng) -> Arc<[u8]> {
        let index = rng.random_range(0..self.entries.len());
        self.entries[index].bytes.clone()
    }

    /// Goes round the queue, mostly skipping what is not favoured.
    pub fn next(&mut self, rng: &mut Rng) -> Turn {
        if std::mem::take(&mut self.favourites_stale) {
            self.choose_favourites();
        }
        let index = loop {
            if self.cursor == self.entries.len() {
                self.cursor = 0;
                self.cycles_done = self.cycles_done.saturating_add(1);
            }
            let index = self.cursor;
            self.cursor += 1;
            if !rng.random_ratio(self.skip_percentage(&self.entries[index]), 100) {
                break index;
            }
        };
        let energy = self.energy(index);
        let entry = &mut self.entries[index];
        // The entry is marked before it is fuzzed, or else every idle worker would pick it.
        let is_first = !std::mem::replace(&mut entry.fuzzed, true);
        self.unfuzzed_favourites -= usize::from(is_first && entry.favoured);
        Turn {
            index,
            bytes: entry.bytes.clone(),
            is_first,
            energy,
            depth: entry.depth,
            cycle: self.cycles_done.saturating_add(1),
        }
    }

    /// Makes an entry the cheapest for each of its edges on which it beats the present one.
    fn update_cheapest(&mut self, index: usize, edges: &Arc<Edges>) {
        let cost = self.entries[index].cost();
        for (edge, best) in self.cheapest.iter_mut().enumerate() {
            let beaten = |(rival, _): &(usize, _)| cost < self.entries[*rival].cost();
            if edges.has(edge) && best.as_ref().is_none_or(beaten) {
                *best = Some((index, edges.clone()));
                self.favourites_stale = true;
            }
        }
    }

    /// Picks, greedily, cheap entries that together take every edge.
    fn choose_favourites(&mut self) {
        (self.entries.iter_mut()).for_each(|entry| entry.favoured = false);
        self.unfuzzed_favourites = 0;
        let mut covered = Edges(vec![0; self.cheapest.len() / 64].into());
        for (edge, best) in self.cheapest.iter().enumerate() {
            if let Some((index, edges)) = best
                && !covered.has(edge)
            {
                (covered.0.iter_mut().zip(&edges.0)).for_each(|(all, word)| *all |= word);
                self.entries[*index].favoured = true;
                self.unfuzzed_favourites += usize::from(!self.entries[*index].fuzzed);
            }
        }
    }

    /// Returns AFL's chance of skipping an entry.
    fn skip_percentage(&self, entry: &QueueEntry) -> u32 {
        match (entry.favoured, entry.fuzzed) {
            (true, false) => 0,
            _ if self.unfuzzed_favourites > 0 => 99,
            (true, _) => 0,
            _ if self.entries.len() <= 10 => 0,
            (false, false) if self.cycles_done > 0 => 75,
            (false, _) => 95,
        }
    }

    /// Returns an entry's energy by AFL's `calculate_score`. It is higher for an entry that is
    /// faster or covers more than the average, was found late, or is many generations deep.
    fn energy(&mut self, index: usize) -> u64 {
        let count = self.entries.len() as f64;
        let entry = &mut self.entries[index];
        let speed = match entry.effort as f64 * count / self.total_effort as f64 {
            10.0.. => 10.0,
            4.0.. => 25.0,
            2.0.. => 50.0,
            1.33.. => 75.0,
            0.5.. => 100.0,
            0.33.. => 150.0,
            0.25.. => 200.0,
            _ => 300.0,
        };
        let coverage = match entry.edge_count as f64 * count / self.total_edges.max(1) as f64 {
            3.33.. => 3.0,
            2.0.. => 2.0,
            1.33.. => 1.5,
            0.67.. => 1.0,
            0.5.. => 0.75,
            0.33.. => 0.5,
            _ => 0.25,
        };
        let (lateness, repaid) = match entry.handicap {
            0 => (1.0, 0),
            1..4 => (2.0, 1),
            _ => (4.0, 4),
        };
        entry.handicap -= repaid;
        let depth = match entry.depth {
            0..=3 => 1.0,
            4..=7 => 2.0,
            8..=13 => 3.0,
            14..=25 => 4.0,
            _ => 5.0,
        };
        let energy: f64 = speed * coverage * lateness * depth;
        (energy as u64).min(MAX_ENERGY)
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    fn add(queue: &mut Queue, length: usize, effort: u64, edges: &[usize]) {
        let mut counters = [0; 128];
        edges.iter().for_each(|&edge| counters[edge] = 1);
        let edges = Edges::from_run(&counters);
        queue.add(vec![0; length].into(), edges, effort, 0);
    }

    #[test]
    fn the_cheapest_entries_that_cover_every_edge_are_favoured() {
        let mut queue = Queue::default();
        add(&mut queue, 100, 1, &[1, 70]);
        add(&mut queue, 10, 1, &[1, 2, 70]);
        add(&mut queue, 500, 1, &[1, 127]);
        queue.choose_favourites();
        let favoured = Vec::from_iter(queue.entries.iter().map(|entry| entry.favoured));
        assert_eq!(favoured, [false, true, true]);
        queue.shorten(2, [0; 5].into());
        assert_eq!(queue.cheapest[1].as_ref().unwrap().0, 2);
    }

    #[test]
    fn favoured_entries_get_most_turns() {
        let mut queue = Queue::default();
        (1..=20).for_each(|length| add(&mut queue, length, 1, &[1]));
        let mut rng = Rng::seed_from_u64(1);
        let turns = (0..2000).map(|_| queue.next(&mut rng));
        let turns = turns.filter(|turn| turn.index == 0).count();
        // A cycle gives it one turn, and the 19 others 5% of a turn each.
        assert!((900..1150).contains(&turns), "{turns}");
    }

    #[test]
    fn slow_entries_get_less_energy() {
        let mut queue = Queue::default();
        for effort in [1, 10, 10, 29] {
            add(&mut queue, 1, effort, &[1]);
        }
        assert_eq!([0, 1, 3].map(|index| queue.energy(index)), [300, 100, 50]);
    }
}
