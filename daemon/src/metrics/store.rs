//! The series themselves, with their cap and their expiry.

use std::collections::BTreeMap;

use super::{Limits, families::Family};
use crate::model::Time;

type Labels = Box<[Box<str>]>;

pub struct Series {
    /// A counter's or gauge's value, or a histogram's sum.
    pub value: f64,
    /// A histogram's observations in each bucket alone, the infinite one last.
    pub buckets: Box<[u64]>,
    /// The number of the first scrape that can show it.
    pub first_scrape: u64,
    pub created: Time,
    changed: Time,
}

pub struct Store {
    families: BTreeMap<Family, BTreeMap<Labels, Series>>,
    limits: Limits,
    /// The series that count towards the cap.
    capped: usize,
    /// The same, by namespace and workload.
    by_workload: BTreeMap<Labels, usize>,
    /// Nothing expires before this, so a full store is not searched for every sample.
    next_expiry: Time,
    next_scrape: u64,
}

impl Store {
    pub fn new(limits: Limits) -> Self {
        let mut store = Self {
            families: BTreeMap::new(),
            limits,
            capped: 0,
            by_workload: BTreeMap::new(),
            next_expiry: Time::default(),
            next_scrape: 0,
        };
        store.set(Family::SeriesLimit, &[], limits.max_series as f64);
        for family in Family::ALL.iter().filter(|f| f.is_per_workload()) {
            store.declare(Family::Overflow, &[family.describe().name]);
        }
        store
    }

    /// Adds to a counter, or observes a value in a histogram.
    pub fn add(&mut self, now: Time, family: Family, labels: &[&str], value: f64) {
        let labels = owned(labels);
        if family.is_per_workload() && !self.admit(now, family, &labels) {
            return self.add(now, Family::Overflow, &[family.describe().name], 1.0);
        }
        let series = self.entry(now, family, labels);
        series.changed = now;
        series.value += value;
        let bucket = family.bounds().partition_point(|bound| *bound < value);
        if let Some(count) = series.buckets.get_mut(bucket) {
            *count += 1;
        }
    }

    /// Sets a series that is not per workload.
    pub fn set(&mut self, family: Family, labels: &[&str], value: f64) {
        self.entry(Time::default(), family, owned(labels)).value = value;
    }

    /// Shows a series at 0 from the start.
    pub fn declare(&mut self, family: Family, labels: &[&str]) {
        self.set(family, labels, 0.0);
    }

    /// Makes `label` the one series of an info metric.
    pub fn set_info(&mut self, family: Family, label: &str) {
        self.families.remove(&family);
        self.set(family, &[label], 1.0);
    }

    /// Drops idle series. Scrapes and a full store call it, so no timer has to.
    pub fn expire(&mut self, now: Time) {
        if now < self.next_expiry {
            return;
        }
        let mut oldest = now;
        self.by_workload.clear();
        for (family, all) in &mut self.families {
            if family.is_per_workload() {
                let before = all.len();
                all.retain(|_, series| now.since(series.changed) < self.limits.idle);
                self.capped -= (before - all.len()) * family.width();
                for labels in all.keys() {
                    *self.by_workload.entry(labels[..2].into()).or_default() += family.width();
                }
                oldest = all.values().map(|s| s.changed).fold(oldest, Time::min);
            }
        }
        self.next_expiry = oldest + self.limits.idle;
    }

    /// Numbers the scrape that is about to read the store.
    pub fn begin_scrape(&mut self) -> u64 {
        self.set(Family::Series, &[], self.capped as f64);
        self.next_scrape += 1;
        self.next_scrape - 1
    }

    pub fn series(&self, family: Family) -> impl Iterator<Item = (&Labels, &Series)> {
        self.families.get(&family).into_iter().flatten()
    }

    /// Whether the series exists, or else has now been given room.
    fn admit(&mut self, now: Time, family: Family, labels: &Labels) -> bool {
        let all = self.families.get(&family);
        if all.is_some_and(|all| all.contains_key(labels)) {
            return true;
        }
        let share = (self.limits.max_series / 10).max(100);
        let fits = |store: &Self| {
            let own = store.by_workload.get(&labels[..2]).unwrap_or(&0);
            store.capped + family.width() <= store.limits.max_series
                && own + family.width() <= share
        };
        if !fits(self) {
            self.expire(now);
        }
        let admitted = fits(self);
        if admitted {
            self.capped += family.width();
            *self.by_workload.entry(labels[..2].into()).or_default() += family.width();
        }
        admitted
    }

    fn entry(&mut self, now: Time, family: Family, labels: Labels) -> &mut Series {
        let all = self.families.entry(family).or_default();
        all.entry(labels).or_insert_with(|| Series {
            value: 0.0,
            buckets: match family.bounds().len() {
                0 => Box::default(),
                bounds => vec![0; bounds + 1].into(),
            },
            first_scrape: self.next_scrape,
            created: now,
            changed: now,
        })
    }
}

fn owned(labels: &[&str]) -> Labels {
    labels.iter().copied().map(Box::from).collect()
}
