//! What a watch needs to know about its collection.

use serde::de::DeserializeOwned;

use super::object::Object;
use crate::{
    core::{Input, Update},
    model::ApiCall,
};

/// A collection, and what the core keeps of its objects.
pub trait Watched: Send + Sync + 'static {
    type Spec: DeserializeOwned + Default + Send;
    type Status: DeserializeOwned + Default + Send;
    type Key: Send + 'static;
    type Value: Send + 'static;
    const RESOURCE: &'static str;
    const CALL: ApiCall;

    fn field_selector(&self) -> String {
        String::new()
    }

    /// An object with no value is of no concern.
    fn read(&self, object: Object<Self::Spec, Self::Status>) -> (Self::Key, Option<Self::Value>);

    /// For a whole list, this runs on a thread of low priority.
    fn input(update: Update<Self::Key, Self::Value>) -> Input;
}

/// `Err`, with the reason, while a collection is not being followed.
pub type WatchState = Result<(), String>;
