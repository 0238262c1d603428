//! A borrowed view of JSON text that holds anything a peer may send and loses nothing.

use std::{borrow::Cow, fmt, ops::Range};

use serde::de::DeserializeOwned;

use super::{
    escape::unescape,
    scan::scan,
    token::{ABSENT, Token},
};

/// A JSON text, checked and indexed once.
///
/// It accepts exactly what [`serde_json::Value`] accepts: half a surrogate pair, a number beyond
/// `f64` and nesting past 127 levels are errors, and of two equal keys the last counts. The keys
/// that `serde_json` reserves for itself are ordinary ones here.
///
/// ```
/// # use samploop::protocol::Document;
/// let document = Document::parse(r#"{"toolChoice": {"mode": "none"}}"#)?;
/// assert!(document.root().get("toolChoice").get("mode").is("none"));
/// assert!(!document.root().get("tools").exists());
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Document<'a> {
    text: &'a str,
    tokens: Vec<Token>,
}

static EMPTY: Document<'static> = Document { text: "", tokens: Vec::new() };

impl<'a> Document<'a> {
    /// Checks and indexes `text`, which must be shorter than 4 GiB.
    pub fn parse(text: &'a str) -> Result<Self, serde_json::Error> {
        match scan(text) {
            Some(tokens) => Ok(Self { text, tokens }),
            None => Err(serde_json::from_str::<serde_json::Value>(text)
                .err()
                .unwrap_or_else(|| serde::de::Error::custom("the text is 4 GiB or longer"))),
        }
    }

    /// The outermost value.
    #[inline]
    pub fn root(&self) -> Json<'_> {
        Json { document: self, token: self.tokens.get(1).unwrap_or(&ABSENT) }
    }
}

/// Reads `text` as a `T`. Of two equal keys the last counts, as it did for the rules and the schema.
pub(crate) fn parse_as<T: DeserializeOwned>(text: &str) -> Result<T, serde_json::Error> {
    serde_json::from_str(text).and_then(serde_json::from_value)
}

/// The type of a [`Json`] value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Kind {
    /// A field that is not there.
    Absent,
    Null,
    Bool,
    Number,
    String,
    Array,
    Object,
}

/// One value inside a [`Document`], or the absence of one. No accessor fails or panics.
#[derive(Clone, Copy)]
pub struct Json<'a> {
    document: &'a Document<'a>,
    token: &'a Token,
}

impl<'a> Json<'a> {
    /// What [`get`](Self::get) returns for a field that is not there.
    pub const ABSENT: Self = Self { document: &EMPTY, token: &ABSENT };

    /// The value's type.
    #[inline(always)]
    pub fn kind(self) -> Kind {
        self.token.kind
    }

    /// Whether there is a value at all; `null` is one.
    #[inline(always)]
    pub fn exists(self) -> bool {
        self.kind() != Kind::Absent
    }

    /// The value's text as written.
    #[inline(always)]
    pub fn raw(self) -> &'a str {
        self.inside(0)
    }

    /// Where the value starts in its document, in bytes.
    #[inline]
    pub fn offset(self) -> usize {
        self.token.start as usize
    }

    /// The decoded text of a string.
    #[inline(always)]
    pub fn as_str(self) -> Option<Cow<'a, str>> {
        match self.kind() {
            Kind::String if self.token.escaped => Some(Cow::Owned(self.decoded())),
            Kind::String => Some(Cow::Borrowed(self.inside(1))),
            _ => None,
        }
    }

    /// Whether this is the string `text`.
    #[inline(always)]
    pub fn is(self, text: &str) -> bool {
        self.position_in([text]).is_some()
    }

    /// Whether this is `true`.
    #[inline]
    pub fn is_true(self) -> bool {
        self.kind() == Kind::Bool && self.token.end - self.token.start == 4
    }

    /// The value of a whole number, however it is written (`2`, `2.0`), clamped to `i64`.
    #[inline]
    pub fn as_i64(self) -> Option<i64> {
        fn read(raw: &str) -> Option<i64> {
            let float = || raw.parse::<f64>().ok().filter(|number| number.fract() == 0.0);
            raw.parse().ok().or_else(|| float().map(|number| number as i64))
        }
        if self.kind() == Kind::Number { read(self.raw()) } else { None }
    }

    /// An owned copy; absence becomes `null`.
    pub fn to_value(self) -> serde_json::Value {
        match self.kind() {
            Kind::Object => {
                let mut object = serde_json::Map::new();
                for (key, value) in self.members() {
                    object.insert(key.as_str().unwrap_or_default().into(), value.to_value());
                }
                object.into()
            }
            Kind::Array => self.items().map(Self::to_value).collect(),
            Kind::String => self.as_str().into(),
            _ => serde_json::from_str(self.raw()).unwrap_or_default(),
        }
    }

    /// An object's field.
    #[inline(always)]
    pub fn get(self, key: &str) -> Self {
        let [value] = self.fields([key]);
        value
    }

    /// Several fields of an object, in one pass.
    #[inline(always)]
    pub fn fields<const N: usize>(self, keys: [&str; N]) -> [Self; N] {
        let mut found = [&ABSENT; N];
        for (key, value) in self.members() {
            if let Some(position) = key.position_in(keys) {
                found[position] = value.token;
            }
        }
        found.map(|token| Self { token, ..self })
    }

    /// An object's keys and values, in the order written.
    #[inline(always)]
    pub fn members(self) -> impl Iterator<Item = (Self, Self)> {
        let Items { tokens, mut at, .. } = self.children(Kind::Object);
        std::iter::from_fn(move || {
            let value = tokens.get(at + 1)?;
            let key = tokens.get(at)?;
            at = value.next as usize;
            Some((Self { token: key, ..self }, Self { token: value, ..self }))
        })
    }

    /// An array's elements.
    #[inline]
    pub fn items(self) -> Items<'a> {
        self.children(Kind::Array)
    }

    /// An array's elements, or any other value alone, as `content` is read.
    #[inline]
    pub fn one_or_many(self) -> Items<'a> {
        match self.kind() {
            Kind::Array => self.items(),
            _ => self.items_from(self.token.index as usize),
        }
    }

    /// The JSON Pointer from this value to the innermost one at byte `offset` of the document.
    pub fn pointer_to(self, offset: usize) -> String {
        let holds =
            |value: Self| (value.offset()..value.offset() + value.raw().len()).contains(&offset);
        if let Some((key, value)) = self.members().find(|&(_, value)| holds(value)) {
            let key = key.as_str().unwrap_or_default().replace('~', "~0").replace('/', "~1");
            return format!("/{key}{}", value.pointer_to(offset));
        }
        match self.items().enumerate().find(|&(_, item)| holds(item)) {
            Some((index, item)) => format!("/{index}{}", item.pointer_to(offset)),
            None => String::new(),
        }
    }

    /// Whether arrays and objects nest more than `levels` deep.
    pub(crate) fn deeper_than(self, levels: usize) -> bool {
        let kind @ (Kind::Array | Kind::Object) = self.kind() else { return false };
        self.token.next as usize - self.token.index as usize > levels
            && (levels == 0 || self.children(kind).any(|child| child.deeper_than(levels - 1)))
    }

    /// Every string inside this value, keys included.
    pub(crate) fn strings(self) -> impl Iterator<Item = Self> {
        self.all().filter(|value| value.kind() == Kind::String)
    }

    /// Whether `serde_json` would take an object in it for a note to itself, and read another value.
    pub(crate) fn misleads_serde_json(self) -> bool {
        let mut first_keys = self.all().filter_map(|value| value.members().next()?.0.as_str());
        first_keys.any(|key| key.starts_with("$serde_json::private::"))
    }

    /// This value, and every key and value inside it.
    fn all(self) -> impl Iterator<Item = Self> {
        let Items { tokens, at, .. } = self.items_from(self.token.index as usize);
        tokens.iter().skip(at).map(move |token| Self { token, ..self })
    }

    #[inline(always)]
    fn children(self, kind: Kind) -> Items<'a> {
        self.items_from(if self.kind() == kind {
            self.token.index as usize + 1
        } else {
            self.token.next as usize
        })
    }

    /// The values from the token `at` to the end of this value.
    #[inline(always)]
    fn items_from(self, at: usize) -> Items<'a> {
        let all = &self.document.tokens[..];
        Items {
            document: self.document,
            tokens: &all[..all.len().min(self.token.next as usize)],
            at,
        }
    }

    /// The text without `margin` bytes at either end.
    #[inline(always)]
    fn inside(self, margin: usize) -> &'a str {
        self.document.text.get(self.span(margin)).unwrap_or_default()
    }

    #[inline(always)]
    fn span(self, margin: usize) -> Range<usize> {
        self.token.start as usize + margin..self.token.end as usize - margin
    }

    /// Which of `texts` this string is. Inlined, so that each comparison is against a constant.
    #[inline(always)]
    pub(super) fn position_in<const N: usize>(self, texts: [&str; N]) -> Option<usize> {
        if let Some(position) = texts.iter().position(|text| self.is_plainly(text)) {
            return Some(position);
        }
        if self.token.escaped { self.position_decoded(&{ texts }) } else { None }
    }

    /// Whether this is the string `text`, written without escapes.
    #[inline(always)]
    fn is_plainly(self, text: &str) -> bool {
        let Token { kind, escaped, start, end, .. } = *self.token;
        let is_as_long = (end - start) as usize == text.len() + 2;
        let inside = || self.document.text.as_bytes().get(start as usize + 1..);
        kind == Kind::String
            && !escaped
            && is_as_long
            && inside().is_some_and(|inside| inside.starts_with(text.as_bytes()))
    }

    #[cold]
    fn position_decoded(self, texts: &[&str]) -> Option<usize> {
        let own = self.decoded();
        texts.iter().position(|text| *text == own)
    }

    #[inline(never)]
    fn decoded(self) -> String {
        unescape(self.inside(1))
    }
}

impl fmt::Debug for Json<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.raw())
    }
}

/// Neighbouring [`Json`] values.
#[derive(Clone)]
pub struct Items<'a> {
    document: &'a Document<'a>,
    /// From the document's first to the last of these values'.
    tokens: &'a [Token],
    at: usize,
}

impl<'a> Iterator for Items<'a> {
    type Item = Json<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Json<'a>> {
        let token = self.tokens.get(self.at)?;
        self.at = token.next as usize;
        Some(Json { document: self.document, token })
    }
}

impl fmt::Debug for Items<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_list().entries(self.clone()).finish()
    }
}
