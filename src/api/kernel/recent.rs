//! A map that forgets what was used longest ago.

use einsmith_runtime::fork::Mutex;
use lru::LruCache;
use std::hash::Hash;

/// It holds about `MOST` entries, and may be used from any thread.
pub struct Recent<K, V, const MOST: usize>(Mutex<LruCache<K, V>>);

impl<K: Hash + Eq, V, const MOST: usize> Default for Recent<K, V, MOST> {
    fn default() -> Self {
        // A bounded one would allocate for all its entries at once.
        Recent(Mutex::new(LruCache::unbounded()))
    }
}

impl<K: Hash + Eq, V: Clone, const MOST: usize> Recent<K, V, MOST> {
    /// The value of `key`, which counts as a use.
    pub fn get(&self, key: &K) -> Option<V> {
        self.0.lock().get(key).cloned()
    }

    /// Sets the value of `key`, and forgets nothing.
    pub fn put(&self, key: K, value: V) {
        let _replaced = self.0.lock().put(key, value);
    }

    /// The value of `key`, which is `new` if it has none yet.
    pub fn get_or_put(&self, key: K, new: V) -> V {
        self.0.lock().get_or_insert(key, || new.clone()).clone()
    }

    /// Forgets `key`.
    pub fn remove(&self, key: &K) {
        let _removed = self.0.lock().pop(key);
    }

    /// Forgets the entries past `MOST`.
    pub fn trim(&self) {
        self.keep(MOST);
    }

    /// Forgets all but `count` entries. They are dropped outside the lock, since that may wait for a device or run Python.
    pub fn keep(&self, count: usize) {
        let mut map = self.0.lock();
        let forgotten: Vec<_> = (count..map.len()).map(|_| map.pop_lru()).collect();
        drop(map);
        drop(forgotten);
    }

    /// The sum of `count` over the entries.
    pub fn sum(&self, count: impl Fn(&K, &V) -> usize) -> usize {
        self.0.lock().iter().map(|(key, value)| count(key, value)).sum()
    }
}
