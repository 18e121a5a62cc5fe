//! Gathers each site's least and greatest value per run into histograms that all workers share.

use std::ops::Range;
use std::sync::Mutex;

use super::Histogram;
use crate::base::sync::{into_inner, lock};
use crate::engine::exec::{Extremes, Subject};
use crate::methods::corpus::{Label, Tally};

/// The least or the greatest of the values that a site has in one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extreme {
    Least,
    Greatest,
}

/// The run-time ranges of the heap and the stack.
#[derive(Clone, Copy)]
pub struct Pointers<'a>(pub &'a [Range<u64>]);

impl<'a> Pointers<'a> {
    pub fn new(subject: &'a Subject) -> Self {
        Self(subject.pointer_ranges())
    }

    pub fn contains(self, value: u64) -> bool {
        self.0.iter().any(|range| range.contains(&value))
    }

    /// Maps every heap or stack address to the start of its range. Exact addresses explain nothing,
    /// yet would make most sites vary. Null and wild pointers keep their values.
    pub fn fold(self, value: u64) -> u64 {
        let range = self.0.iter().find(|range| range.contains(&value));
        range.map_or(value, |range| range.start)
    }

    pub fn fold_extremes(self, extremes: Extremes) -> [u64; 2] {
        [self.fold(extremes.min), self.fold(extremes.max)]
    }
}

/// The histograms of one site's least and greatest value in each run.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct SiteValues {
    least: Histogram,
    greatest: Histogram,
}

impl SiteValues {
    pub fn histogram(&self, extreme: Extreme) -> &Histogram {
        match extreme {
            Extreme::Least => &self.least,
            Extreme::Greatest => &self.greatest,
        }
    }

    /// Returns whether no run has had two different values here.
    pub fn is_single_valued(&self) -> bool {
        self.least == self.greatest
    }

    pub fn reached(&self) -> Tally {
        self.least.runs()
    }

    pub fn add(&mut self, [least, greatest]: [u64; 2], runs: Tally) {
        self.least.add(least, runs);
        self.greatest.add(greatest, runs);
    }
}

/// The values of all of a program's sites.
pub struct SiteStatistics<'a> {
    pointers: Pointers<'a>,
    /// Workers share these, so that the memory needed does not grow with the number of cores.
    sites: Vec<Mutex<Option<Box<SiteValues>>>>,
}

impl<'a> SiteStatistics<'a> {
    pub fn new(sites: usize, pointers: Pointers<'a>) -> Self {
        let sites = (0..sites).map(|_| Mutex::default()).collect();
        Self { pointers, sites }
    }

    pub fn collector(&self) -> Collector<'_> {
        Collector {
            statistics: self,
            slots: vec![0; self.sites.len()],
            first_seen: Vec::new(),
        }
    }

    /// Returns the sites that were reached, with their ids. Finish every collector first.
    pub fn into_sites(self) -> impl Iterator<Item = (u32, Box<SiteValues>)> {
        let sites = (0..).zip(self.sites);
        sites.filter_map(|(id, site)| Some((id, into_inner(site)?)))
    }

    fn add(&self, site: u32, values: [u64; 2], runs: Tally) {
        let mut site = lock(&self.sites[site as usize]);
        site.get_or_insert_default().add(values, runs);
    }
}

/// The first values that a worker saw at a site, and the runs that repeated them.
struct FirstSeen {
    site: u32,
    values: [u64; 2],
    runs: Tally,
}

/// One worker's handle on the statistics. Most sites have the same values in most runs, so repeats
/// of the first values are counted here, without a lock, until `finish`.
pub struct Collector<'a> {
    statistics: &'a SiteStatistics<'a>,
    /// Each site's index in `first_seen` plus one, or 0 if it has not been seen.
    slots: Vec<u32>,
    first_seen: Vec<FirstSeen>,
}

impl Collector<'_> {
    pub fn add_run(&mut self, label: Label, extremes: &[Extremes]) {
        let runs = Tally::one(label);
        let pointers = self.statistics.pointers;
        for &Extremes { site, min, max } in extremes {
            let Some(slot) = self.slots.get_mut(site as usize) else {
                continue;
            };
            let values = [pointers.fold(min), pointers.fold(max)];
            let index = slot.checked_sub(1);
            match index.map(|index| &mut self.first_seen[index as usize]) {
                Some(first) if first.values == values => first.runs += runs,
                Some(_) => self.statistics.add(site, values, runs),
                None => {
                    self.first_seen.push(FirstSeen { site, values, runs });
                    *slot = self.first_seen.len() as u32;
                }
            }
        }
    }

    pub fn finish(self) {
        for FirstSeen { site, values, runs } in self.first_seen {
            self.statistics.add(site, values, runs);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gather(workers: usize) -> Vec<(u32, Box<SiteValues>)> {
        let ranges = [1000..2000, 8000..9000];
        let statistics = SiteStatistics::new(4, Pointers(&ranges));
        let mut collectors: Vec<_> = (0..workers).map(|_| statistics.collector()).collect();
        for run in 0..12 {
            let label = if run < 4 { Label::Crash } else { Label::Pass };
            let sites = [(3, 1000 + run, 1500), (1, run % 2, 7), (99, 0, 0)];
            let sites = sites.map(|(site, min, max)| Extremes { site, min, max });
            collectors[run as usize % workers].add_run(label, &sites);
        }
        collectors.into_iter().for_each(Collector::finish);
        statistics.into_sites().collect()
    }

    #[test]
    fn runs_are_counted_alike_by_any_number_of_workers() {
        let sites = gather(1);
        let least = |index: usize| -> Vec<(u64, Tally)> {
            let buckets = sites[index].1.histogram(Extreme::Least).buckets();
            Vec::from_iter(buckets.iter().map(|bucket| (bucket.low, bucket.runs)))
        };
        assert_eq!(Vec::from_iter(sites.iter().map(|&(id, _)| id)), [1, 3]);
        assert_eq!(least(0), [(0, Tally::new(2, 4)), (1, Tally::new(2, 4))]);
        assert_eq!(least(1), [(1000, Tally::new(4, 8))]);
        assert_eq!(gather(5), sites);
    }
}
