//! A borrowed view of JSON text that holds anything a peer may send and loses nothing.

use std::{borrow::Cow, fmt};

use super::scan::{ABSENT, Token, scan};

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
        Json { document: self, index: 1 }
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
    document: &'a Document<'a>,
    /// Of this value's token. Those of everything inside it follow.
    index: usize,
}

impl<'a> Json<'a> {
    /// What [`get`](Self::get) returns for a field that is not there.
    pub const ABSENT: Self = Self { document: &EMPTY, index: 0 };

    /// The value's type.
    #[inline(always)]
    pub fn kind(self) -> Kind {
        self.token().kind
    }

    /// Whether there is a value at all; `null` is one.
    #[inline(always)]
    pub fn exists(self) -> bool {
        self.index > 0
    }

    /// The value's text as written.
    #[inline(always)]
    pub fn raw(self) -> &'a str {
        let token = self.token();
        self.document.text.get(token.start as usize..token.end as usize).unwrap_or_default()
    }

    /// Where the value starts in its document, in bytes.
    #[inline]
    pub fn offset(self) -> usize {
        self.token().start as usize
    }

    /// The decoded text of a string.
    #[inline(always)]
    pub fn as_str(self) -> Option<Cow<'a, str>> {
        match *self.token() {
            Token { kind: Kind::String, escaped: true, .. } => Some(Cow::Owned(self.decoded())),
            Token { kind: Kind::String, start, end, .. } => {
                self.document.text.get(start as usize + 1..end as usize - 1).map(Cow::Borrowed)
            }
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
    #[inline(always)]
    pub fn get(self, key: &str) -> Self {
        let [value] = self.fields([key]);
        value
    }

    /// Several fields of an object, in one pass.
    #[inline(always)]
    pub fn fields<const N: usize>(self, keys: [&str; N]) -> [Self; N] {
        let mut found = [0; N];
        for (key, value) in self.members() {
            if let Some(position) = key.position_in(keys) {
                found[position] = value.index;
            }
        }
        found.map(|index| Self { index, ..self })
    }

    /// An object's keys and values, in the order written.
    #[inline(always)]
    pub fn members(self) -> impl Iterator<Item = (Self, Self)> {
        let Items { mut next, end } = self.children(Kind::Object);
        std::iter::from_fn(move || {
            let (key, value) = (next, Self { index: next.index + 1, ..next });
            (key.index < end).then(|| {
                next.index = value.end();
                (key, value)
            })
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
        if self.kind() == Kind::Array {
            self.items()
        } else {
            Items { next: self, end: self.end() * usize::from(self.exists()) }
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
        self.token().size as usize > levels
            && (levels == 0 || self.children(kind).any(|child| child.deeper_than(levels - 1)))
    }

    /// Every string inside this value, keys included.
    pub(crate) fn strings(self) -> impl Iterator<Item = Self> {
        (self.index..self.end())
            .map(move |index| Self { index, ..self })
            .filter(|value| value.kind() == Kind::String)
    }

    #[inline(always)]
    fn children(self, kind: Kind) -> Items<'a> {
        let end = if self.kind() == kind { self.end() } else { 0 };
        Items { next: Self { index: self.index + 1, ..self }, end }
    }

    #[inline(always)]
    fn token(self) -> &'a Token {
        self.document.tokens.get(self.index).unwrap_or(&ABSENT)
    }

    /// The index after this value's last token.
    #[inline(always)]
    fn end(self) -> usize {
        self.index + self.token().size as usize
    }

    /// Which of `texts` this string is. Inlined, so that each comparison is against a constant.
    #[inline(always)]
    fn position_in<const N: usize>(self, texts: [&str; N]) -> Option<usize> {
        match *self.token() {
            Token { kind: Kind::String, escaped: false, start, end, .. } => {
                let own =
                    self.document.text.as_bytes().get(start as usize + 1..end as usize - 1)?;
                // A plain loop unrolls where an iterator's `find` is left as a call.
                let mut position = 0;
                while position < N {
                    if texts[position].as_bytes() == own {
                        return Some(position);
                    }
                    position += 1;
                }
                None
            }
            Token { kind: Kind::String, .. } => self.position_decoded(&{ texts }),
            _ => None,
        }
    }

    #[cold]
    fn position_decoded(self, texts: &[&str]) -> Option<usize> {
        let own = self.decoded();
        texts.iter().position(|text| *text == own)
    }

    #[inline(never)]
    fn decoded(self) -> String {
        serde_json::from_str(self.raw()).unwrap_or_default()
    }
}

impl fmt::Debug for Json<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.raw())
    }
}

/// Neighbouring [`Json`] values.
#[derive(Clone, Debug)]
pub struct Items<'a> {
    next: Json<'a>,
    end: usize,
}

impl<'a> Iterator for Items<'a> {
    type Item = Json<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Json<'a>> {
        let value = Some(self.next).filter(|value| value.index < self.end)?;
        self.next.index = value.end();
        Some(value)
    }
}
