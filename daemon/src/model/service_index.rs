//! The cluster's Services, arranged so that a pod's own are found without looking at the others.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use super::Service;

/// Enough to tell a label that one Service selects from one that a whole release shares.
const SHARERS_COUNTED: usize = 4;

/// It takes milliseconds to build or drop for a large cluster, so neither is done in the core.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ServiceIndex(HashMap<Arc<str>, Namespace>);

#[derive(Clone, Debug, Default, PartialEq)]
struct Namespace {
    by_name: HashMap<Arc<str>, Service>,
    /// Each Service once, under the hash of the rarest label in its selector.
    by_label: BTreeSet<(u64, Arc<str>)>,
}

/// Where a Service with an empty selector is filed.
const EVERY_POD: u64 = 0;

fn hash(key: &str, value: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    (key, value).hash(&mut hasher);
    hasher.finish()
}

fn hashes(service: &Service) -> impl Iterator<Item = u64> {
    service.selector.iter().map(|(key, value)| hash(key, value))
}

impl Namespace {
    fn filed_under(&self, label: u64) -> impl Iterator<Item = &Arc<str>> {
        let from = self.by_label.range((label, Arc::default())..);
        from.map_while(move |(filed, name)| (*filed == label).then_some(name))
    }

    fn remove(&mut self, name: &str) -> Option<Service> {
        let (name, service) = self.by_name.remove_entry(name)?;
        for label in hashes(&service).chain([EVERY_POD]) {
            self.by_label.remove(&(label, name.clone()));
        }
        Some(service)
    }

    fn insert(&mut self, name: Arc<str>, service: Service) {
        let sharers = |label: &u64| self.filed_under(*label).take(SHARERS_COUNTED).count();
        let rarest = hashes(&service).min_by_key(sharers).unwrap_or(EVERY_POD);
        self.by_label.insert((rarest, name.clone()));
        self.by_name.insert(name, service);
    }
}

impl ServiceIndex {
    /// Stores or removes a Service, and returns what it was before.
    pub(crate) fn put(
        &mut self,
        namespace: &Arc<str>,
        name: &str,
        service: Option<Service>,
    ) -> Option<Service> {
        let services = self.0.entry(namespace.clone()).or_default();
        let before = services.remove(name);
        if let Some(service) = service {
            services.insert(name.into(), service);
        }
        if services.by_name.is_empty() {
            self.0.remove(namespace);
        }
        before
    }

    pub(crate) fn selecting<'a>(
        &'a self,
        namespace: &str,
        labels: &'a BTreeMap<String, String>,
    ) -> impl Iterator<Item = (&'a Arc<str>, &'a Service)> {
        let in_namespace = self.0.get(namespace).into_iter();
        in_namespace.flat_map(move |services| {
            let own = labels.iter().map(|(key, value)| hash(key, value));
            own.chain([EVERY_POD])
                .flat_map(|label| services.filed_under(label))
                .filter_map(|name| services.by_name.get_key_value(name))
                .filter(|(_, service)| service.selects(labels))
        })
    }
}

impl FromIterator<((Arc<str>, Box<str>), Service)> for ServiceIndex {
    fn from_iter<T: IntoIterator<Item = ((Arc<str>, Box<str>), Service)>>(services: T) -> Self {
        let mut index = Self::default();
        for ((namespace, name), service) in services {
            index.put(&namespace, &name, Some(service));
        }
        index
    }
}

#[cfg(test)]
mod tests {
    use proptest::{
        collection::{btree_map, vec},
        option,
        prelude::*,
        test_runner::{Config, RngSeed},
    };

    use super::*;

    fn labels() -> impl Strategy<Value = BTreeMap<String, String>> {
        btree_map("[abc]", "[xy]", 0..=3)
    }

    fn service(selector: BTreeMap<String, String>) -> Service {
        let pairs = selector.into_iter();
        Service {
            selector: pairs.map(|(k, v)| (k.into(), v.into())).collect(),
            ports: Box::default(),
            is_node_local: false,
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn it_finds_what_a_look_at_every_service_finds(
            changes in vec(("[mn]", "[p-u]", option::of(labels())), 0..30),
            pod in labels(),
        ) {
            let (mut index, mut all) = (ServiceIndex::default(), BTreeMap::new());
            for (namespace, name, selector) in changes {
                let new = selector.map(service);
                let before = index.put(&namespace.as_str().into(), &name, new.clone());
                prop_assert_eq!(before, all.insert((namespace, name), new).flatten());
            }
            let own = all.iter().filter(|((namespace, _), _)| namespace == "m");
            let own = own.filter_map(|(_, service)| service.as_ref().filter(|s| s.selects(&pod)));
            let mut expected = Vec::from_iter(own.map(|service| &service.selector));
            let mut found = Vec::from_iter(index.selecting("m", &pod).map(|(_, s)| &s.selector));
            expected.sort();
            found.sort();
            prop_assert_eq!(found, expected);
        }
    }
}
