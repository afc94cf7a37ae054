//! A limit on the memory of decoded lists and maps.
//!
//! bincode counts the numbers and bytes that it reads, but an empty item of one byte may take a
//! hundred in memory. And both it and serde reserve whatever a length claims, before any of it is read.

use std::cell::Cell;
use std::fmt;

use serde::de::{
    DeserializeSeed, Deserializer, EnumAccess, Error, MapAccess, SeqAccess, VariantAccess, Visitor,
};

/// How many items a list has room for before they are read.
const RESERVED_ITEMS: usize = 16;

/// Wraps each part of a deserializer, so that all lists within a value draw on one budget.
pub(super) struct Budgeted<'a, T> {
    inner: T,
    bytes_left: &'a Cell<usize>,
    /// A list pays for all its items before the first. Those of a tuple are part of its own size.
    is_unpaid_list: bool,
}

impl<'a, T> Budgeted<'a, T> {
    pub(super) fn new(inner: T, bytes_left: &'a Cell<usize>) -> Self {
        Self { inner, bytes_left, is_unpaid_list: false }
    }

    fn wrap<U>(&self, inner: U) -> Budgeted<'a, U> {
        Budgeted::new(inner, self.bytes_left)
    }

    fn pay<Item, E: Error>(&self, count: Option<usize>) -> Result<(), E> {
        let bytes = count.and_then(|count| count.checked_mul(size_of::<Item>().max(1)));
        let left = bytes.and_then(|bytes| self.bytes_left.get().checked_sub(bytes));
        self.bytes_left.set(left.ok_or_else(|| E::custom("a list is too long"))?);
        Ok(())
    }
}

macro_rules! pass_on {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
            self.inner.$method(visitor)
        }
    )*};
}

macro_rules! descend {
    ($($method:ident($($name:ident: $type:ty),*);)*) => {$(
        fn $method<V: Visitor<'de>>(self, $($name: $type,)* visitor: V) -> Result<V::Value, Self::Error> {
            let visitor = self.wrap(visitor);
            self.inner.$method($($name,)* visitor)
        }
    )*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Budgeted<'_, D> {
    type Error = D::Error;

    pass_on! {
        deserialize_any deserialize_bool deserialize_char deserialize_str deserialize_bytes deserialize_unit
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128 deserialize_f32
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128 deserialize_f64
        deserialize_identifier deserialize_ignored_any
    }

    descend! {
        deserialize_map();
        deserialize_option();
        deserialize_tuple(len: usize);
        deserialize_unit_struct(name: &'static str);
        deserialize_newtype_struct(name: &'static str);
        deserialize_tuple_struct(name: &'static str, len: usize);
        deserialize_struct(name: &'static str, fields: &'static [&'static str]);
        deserialize_enum(name: &'static str, variants: &'static [&'static str]);
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        let visitor = Budgeted { is_unpaid_list: true, ..self.wrap(visitor) };
        self.inner.deserialize_seq(visitor)
    }

    /// Borrowing first shows that the bytes are there.
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.inner.deserialize_str(visitor)
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.inner.deserialize_bytes(visitor)
    }

    fn is_human_readable(&self) -> bool {
        self.inner.is_human_readable()
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Budgeted<'_, S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<S::Value, D::Error> {
        self.inner.deserialize(Budgeted::new(deserializer, self.bytes_left))
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Budgeted<'_, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.expecting(f)
    }

    fn visit_unit<E: Error>(self) -> Result<V::Value, E> {
        self.inner.visit_unit()
    }

    fn visit_none<E: Error>(self) -> Result<V::Value, E> {
        self.inner.visit_none()
    }

    fn visit_some<D: Deserializer<'de>>(self, content: D) -> Result<V::Value, D::Error> {
        self.inner.visit_some(Budgeted::new(content, self.bytes_left))
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, content: D) -> Result<V::Value, D::Error> {
        self.inner.visit_newtype_struct(Budgeted::new(content, self.bytes_left))
    }

    fn visit_enum<A: EnumAccess<'de>>(self, content: A) -> Result<V::Value, A::Error> {
        self.inner.visit_enum(Budgeted::new(content, self.bytes_left))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<V::Value, A::Error> {
        let items = Budgeted { is_unpaid_list: self.is_unpaid_list, ..self.wrap(items) };
        self.inner.visit_seq(items)
    }

    fn visit_map<A: MapAccess<'de>>(self, items: A) -> Result<V::Value, A::Error> {
        let items = Budgeted { is_unpaid_list: true, ..self.wrap(items) };
        self.inner.visit_map(items)
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Budgeted<'_, A> {
    type Error = A::Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error> {
        if std::mem::take(&mut self.is_unpaid_list) {
            self.pay::<S::Value, _>(self.inner.size_hint())?;
        }
        self.inner.next_element_seed(self.wrap(seed))
    }

    fn size_hint(&self) -> Option<usize> {
        self.inner.size_hint().map(|len| len.min(RESERVED_ITEMS))
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Budgeted<'_, A> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error> {
        if std::mem::take(&mut self.is_unpaid_list) {
            self.pay::<S::Value, _>(self.inner.size_hint())?;
        }
        self.inner.next_key_seed(self.wrap(seed))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.pay::<S::Value, _>(Some(1))?;
        self.inner.next_value_seed(self.wrap(seed))
    }
}

impl<'a, 'de, A: EnumAccess<'de>> EnumAccess<'de> for Budgeted<'a, A> {
    type Error = A::Error;
    type Variant = Budgeted<'a, A::Variant>;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self::Variant), A::Error> {
        let (tag, variant) = self.inner.variant_seed(seed)?;
        Ok((tag, Budgeted::new(variant, self.bytes_left)))
    }
}

impl<'de, A: VariantAccess<'de>> VariantAccess<'de> for Budgeted<'_, A> {
    type Error = A::Error;

    descend! {
        tuple_variant(len: usize);
        struct_variant(fields: &'static [&'static str]);
    }

    fn unit_variant(self) -> Result<(), A::Error> {
        self.inner.unit_variant()
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, A::Error> {
        self.inner.newtype_variant_seed(Budgeted::new(seed, self.bytes_left))
    }
}
