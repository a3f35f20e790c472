//! Reads one JSON document: a record, or a list of them, which is never held whole.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{
        DeserializeSeed, IntoDeserializer, MapAccess, SeqAccess, Visitor,
        value::MapAccessDeserializer,
    },
};

use super::record::Record;

/// Passes each of a list's `items` on as it is read. Gives the document itself, unless it is a list.
pub struct Document<'a>(pub &'a mut dyn FnMut(Record));

impl<'de> DeserializeSeed<'de> for Document<'_> {
    type Value = Option<Record>;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Self::Value, D::Error> {
        input.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Document<'_> {
    type Value = Option<Record>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an Event, a list of Events or a log line")
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<Self::Value, A::Error> {
        let mut others = OtherFields {
            fields,
            each: self.0,
            is_list: false,
        };
        let record = Record::deserialize(MapAccessDeserializer::new(&mut others))?;
        Ok((!others.is_list).then_some(record))
    }
}

/// A document's fields, but for `items`.
struct OtherFields<'a, A> {
    fields: A,
    each: &'a mut dyn FnMut(Record),
    is_list: bool,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for OtherFields<'_, A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, A::Error> {
        while let Some(key) = self.fields.next_key::<String>()? {
            if key != "items" {
                return seed.deserialize(key.into_deserializer()).map(Some);
            }
            self.is_list = true;
            self.fields.next_value_seed(Items(self.each))?;
        }
        Ok(None)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.fields.next_value_seed(seed)
    }
}

struct Items<'a>(&'a mut dyn FnMut(Record));

impl<'de> DeserializeSeed<'de> for Items<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for Items<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of Events")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(record) = items.next_element()? {
            self.0(record);
        }
        Ok(())
    }
}
