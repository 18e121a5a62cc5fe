//! Gathers each site's least and greatest value per run into histograms that all workers share.

use std::ops::Range;
use std::sync::Mutex;

use super::Histogram;
use crate::base::sync::{into_inner, lock};
use crate::engine::exec::Extremes;
use crate::methods::corpus::Label;
use crate::methods::extract::tally::Tally;

/// Which of a run's values at a site is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extreme {
    Least,
    Greatest,
}

/// The run-time ranges of the heap and the stack.
#[derive(Clone, Copy)]
pub struct Pointers<'a>(pub &'a [Range<u64>]);

impl Pointers<'_> {
    pub fn contains(self, value: u64) -> bool {
        self.0.iter().any(|range| range.contains(&value))
    }

    /// Makes all addresses of a range one value. Where an object happens to lie explains nothing,
    /// yet would make most sites vary; that a pointer is null or wild stays visible.
    pub fn fold(self, value: u64) -> u64 {
        let range = self.0.iter().find(|range| range.contains(&value));
        range.map_or(value, |range| range.start)
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct SiteValues {
    least: Histogram,
    greatest: Histogram,
}

impl SiteValues {
    pub fn of(&self, extreme: Extreme) -> &Histogram {
        match extreme {
            Extreme::Least => &self.least,
            Extreme::Greatest => &self.greatest,
        }
    }

    /// Whether no run has had two different values here.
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

pub struct Statistics<'a> {
    pointers: Pointers<'a>,
    /// Shared, so that the memory needed does not grow with the number of cores.
    sites: Vec<Mutex<Option<Box<SiteValues>>>>,
}

impl<'a> Statistics<'a> {
    pub fn new(sites: usize, pointers: Pointers<'a>) -> Self {
        let sites = (0..sites).map(|_| Mutex::default()).collect();
        Self { pointers, sites }
    }

    pub fn collector(&self) -> Collector<'_> {
        Collector {
            statistics: self,
            slots: vec![0; self.sites.len()],
            usual: Vec::new(),
        }
    }

    /// The sites that were reached, by id. Finish every collector first.
    pub fn into_sites(self) -> impl Iterator<Item = (u32, Box<SiteValues>)> {
        (0..)
            .zip(self.sites)
            .filter_map(|(id, site)| Some((id, into_inner(site)?)))
    }

    fn add(&self, site: u32, values: [u64; 2], runs: Tally) {
        let mut site = lock(&self.sites[site as usize]);
        site.get_or_insert_default().add(values, runs);
    }
}

/// The first values that a worker saw at a site, and the runs that repeated them.
struct Usual {
    site: u32,
    values: [u64; 2],
    runs: Tally,
}

/// One worker's way in. Most sites repeat themselves in most runs; those are only counted here,
/// and take no lock.
pub struct Collector<'a> {
    statistics: &'a Statistics<'a>,
    /// For each site, its index in `usual` plus one.
    slots: Vec<u32>,
    usual: Vec<Usual>,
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
            match slot.checked_sub(1).map(|it| &mut self.usual[it as usize]) {
                Some(usual) if usual.values == values => usual.runs += runs,
                Some(_) => self.statistics.add(site, values, runs),
                None => {
                    self.usual.push(Usual { site, values, runs });
                    *slot = self.usual.len() as u32;
                }
            }
        }
    }

    pub fn finish(self) {
        for Usual { site, values, runs } in self.usual {
            self.statistics.add(site, values, runs);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gather(workers: usize) -> Vec<(u32, Box<SiteValues>)> {
        let ranges = [1000..2000, 8000..9000];
        let statistics = Statistics::new(4, Pointers(&ranges));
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
            let buckets = sites[index].1.of(Extreme::Least).buckets();
            buckets.iter().map(|it| (it.low, it.runs)).collect()
        };
        assert_eq!(sites.iter().map(|it| it.0).collect::<Vec<_>>(), [1, 3]);
        assert_eq!(least(0), [(0, Tally::new(2, 4)), (1, Tally::new(2, 4))]);
        assert_eq!(least(1), [(1000, Tally::new(4, 8))]);
        assert_eq!(gather(5), sites);
    }
}
