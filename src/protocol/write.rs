//! Appends JSON to a string, for messages that are mostly text already serialised.

use super::{Json, escape, special::Specials};

/// Builds JSON text piece by piece: `out.raw(r#"{"name":"#).string(name).raw("}")`.
#[doc(hidden)]
pub trait WriteJson {
    /// Appends text that is already JSON, or part of it.
    fn raw(&mut self, text: &str) -> &mut Self;

    /// Appends `text` as a JSON string.
    fn string(&mut self, text: &str) -> &mut Self {
        let mut specials = Specials::new(text.as_bytes());
        let mut from = 0;
        self.raw("\"");
        while let Some(at) = specials.next_from(from) {
            self.raw(&text[from..at]);
            escape::write(text.as_bytes()[at], self);
            from = at + 1;
        }
        self.raw(&text[from..]).raw("\"")
    }

    /// Appends an integer.
    #[inline]
    fn number(&mut self, number: impl Into<i128>) -> &mut Self {
        self.raw(itoa::Buffer::new().format(number.into()))
    }

    /// Appends `value` as written, less any line breaks, which would break stdio framing.
    fn json(&mut self, value: Json<'_>) -> &mut Self {
        self.unbroken(value.raw())
    }

    /// Like [`raw`](Self::raw), less any line breaks: in JSON they can only be white space.
    fn unbroken(&mut self, text: &str) -> &mut Self {
        let mut from = 0;
        for at in memchr::memchr2_iter(b'\n', b'\r', text.as_bytes()) {
            self.raw(&text[from..at]);
            from = at + 1;
        }
        self.raw(&text[from..])
    }

    /// Appends each item with `write`, between commas and inside brackets.
    fn array<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        self.raw("[");
        for (index, item) in items.into_iter().enumerate() {
            if index > 0 {
                self.raw(",");
            }
            write(self, item);
        }
        self.raw("]")
    }
}

impl WriteJson for String {
    #[inline]
    fn raw(&mut self, text: &str) -> &mut Self {
        self.push_str(text);
        self
    }
}
