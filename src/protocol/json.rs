//! A borrowed view of JSON text that holds anything a peer may send and loses nothing.

use std::{borrow::Cow, fmt};

use super::scan::{Token, scan};

/// A JSON text, checked and indexed once.
///
/// It accepts exactly what [`serde_json::Value`] accepts: half a surrogate pair, a number beyond
/// `f64` and nesting past 127 levels are errors, and of two equal keys the last counts.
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
        Json { text: self.text, tokens: &self.tokens }
    }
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
    text: &'a str,
    /// This value's token, then those of everything inside it.
    tokens: &'a [Token],
}

impl<'a> Json<'a> {
    /// What [`get`](Self::get) returns for a field that is not there.
    pub const ABSENT: Self = Self { text: "", tokens: &[] };

    /// The value's type.
    #[inline]
    pub fn kind(self) -> Kind {
        self.tokens.first().map_or(Kind::Absent, |token| token.kind)
    }

    /// Whether there is a value at all; `null` is one.
    #[inline]
    pub fn exists(self) -> bool {
        !self.tokens.is_empty()
    }

    /// The value's text as written.
    #[inline]
    pub fn raw(self) -> &'a str {
        let span =
            self.tokens.first().map_or(0..0, |token| token.start as usize..token.end as usize);
        self.text.get(span).unwrap_or_default()
    }

    /// Where the value starts in its document, in bytes.
    #[inline]
    pub fn offset(self) -> usize {
        self.tokens.first().map_or(0, |token| token.start as usize)
    }

    /// The decoded text of a string.
    #[inline]
    pub fn as_str(self) -> Option<Cow<'a, str>> {
        let token = self.tokens.first().filter(|token| token.kind == Kind::String)?;
        if token.escaped {
            return serde_json::from_str(self.raw()).ok().map(Cow::Owned);
        }
        self.text.get(token.start as usize + 1..token.end as usize - 1).map(Cow::Borrowed)
    }

    /// Whether this is the string `text`.
    #[inline]
    pub fn is(self, text: &str) -> bool {
        self.as_str().is_some_and(|own| own == text)
    }

    /// Whether this is `true`.
    #[inline]
    pub fn is_true(self) -> bool {
        self.raw() == "true"
    }

    /// The value of a whole number, however it is written (`2`, `2.0`), clamped to `i64`.
    pub fn as_i64(self) -> Option<i64> {
        let raw = (self.kind() == Kind::Number).then(|| self.raw())?;
        let float = || raw.parse::<f64>().ok().filter(|number| number.fract() == 0.0);
        raw.parse().ok().or_else(|| float().map(|number| number as i64))
    }

    /// An owned copy; absence becomes `null`.
    pub fn to_value(self) -> serde_json::Value {
        serde_json::from_str(self.raw()).unwrap_or_default()
    }

    /// An object's field.
    #[inline]
    pub fn get(self, key: &str) -> Self {
        let [value] = self.fields([key]);
        value
    }

    /// Several fields of an object, in one pass.
    #[inline(always)]
    pub fn fields<const N: usize>(self, keys: [&str; N]) -> [Self; N] {
        let mut found = [Self::ABSENT; N];
        for (key, value) in self.members() {
            let Some(key) = key.as_str() else { continue };
            for (wanted, slot) in keys.iter().zip(&mut found) {
                if *wanted == key {
                    *slot = value;
                    break;
                }
            }
        }
        found
    }

    /// An object's keys and values, in the order written.
    #[inline]
    pub fn members(self) -> impl Iterator<Item = (Self, Self)> {
        let mut children = self.children(Kind::Object);
        std::iter::from_fn(move || Some((children.next()?, children.next()?)))
    }

    /// An array's elements.
    #[inline]
    pub fn items(self) -> Items<'a> {
        self.children(Kind::Array)
    }

    /// An array's elements, or any other value alone, as `content` is read.
    #[inline]
    pub fn one_or_many(self) -> Items<'a> {
        if self.kind() == Kind::Array { self.items() } else { Items(self) }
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
        self.tokens.len() > levels
            && (levels == 0 || self.children(kind).any(|child| child.deeper_than(levels - 1)))
    }

    /// Every string inside this value, keys included.
    pub(crate) fn strings(self) -> impl Iterator<Item = Self> {
        let strings = self.tokens.iter().filter(|token| token.kind == Kind::String);
        strings.map(move |token| Self { text: self.text, tokens: std::slice::from_ref(token) })
    }

    #[inline]
    fn children(self, kind: Kind) -> Items<'a> {
        match self.tokens {
            [own, tokens @ ..] if own.kind == kind => Items(Self { text: self.text, tokens }),
            _ => Items(Self::ABSENT),
        }
    }
}

impl fmt::Debug for Json<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.raw())
    }
}

/// Neighbouring [`Json`] values.
#[derive(Clone, Debug)]
pub struct Items<'a>(Json<'a>);

impl<'a> Iterator for Items<'a> {
    type Item = Json<'a>;

    #[inline]
    fn next(&mut self) -> Option<Json<'a>> {
        let size = self.0.tokens.first()?.size as usize;
        let (tokens, rest) = self.0.tokens.split_at_checked(size)?;
        self.0.tokens = rest;
        Some(Json { text: self.0.text, tokens })
    }
}
