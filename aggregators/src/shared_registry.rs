//! The one registry that a whole process shares.

use crate::{Factory, Level, Registry, Result};

impl Registry {
    fn lock_shared() -> std::sync::MutexGuard<'static, Self> {
        static SHARED: std::sync::LazyLock<std::sync::Mutex<Registry>> =
            std::sync::LazyLock::new(Default::default);
        SHARED.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    /// A copy of the one registry that the whole process shares. It starts with the built-in aggregators.
    pub fn shared() -> Self {
        Self::lock_shared().clone()
    }

    /// Adds a factory to the [`shared`](Self::shared) registry, under a URI that is not taken.
    pub fn register_shared(uri: &str, factory: impl Factory + 'static) -> Result<()> {
        Self::lock_shared().register(uri, factory)
    }
}

/// The built-in aggregators, at the best SIMD level of this processor.
impl Default for Registry {
    fn default() -> Self {
        Self::with_builtins(Level::detect())
    }
}
