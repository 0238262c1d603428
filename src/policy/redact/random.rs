//! Tells what a machine drew from what a person wrote.

use super::name::words;

/// Whether it looks like the work of a password manager, whose signs can imitate any syntax.
pub(super) fn is_generated(value: &str) -> bool {
    let has = |class: fn(&u8) -> bool| value.as_bytes().iter().any(class);
    let is_word = |word: &str| {
        word.len() >= 4 && word.as_bytes().windows(2).all(|pair| follows(pair[0], pair[1]))
    };
    let (odd, pairs) = count_pairs(value);
    (10..=64).contains(&value.len())
        && value.is_ascii()
        && has(u8::is_ascii_lowercase)
        && has(u8::is_ascii_uppercase)
        && odd >= 2
        && odd * 3 > pairs
        && !words(value).any(is_word)
}

/// Whether it is too random for a program that has short names.
pub(super) fn is_noise(value: &str) -> bool {
    let count = |class: fn(&u8) -> bool| value.bytes().filter(class).count();
    let is_varied = count(u8::is_ascii_digit) > 0 && count(u8::is_ascii_uppercase) > 1;
    value.len() >= 12 && is_varied && odd_pairs(value).is_some_and(|percent| percent >= 55)
}

/// Whether a machine drew it, by how little it looks like words.
pub(super) fn is_random(value: &str) -> bool {
    let is_long_number = |word: &str| word.len() >= 16 && word.as_bytes()[0].is_ascii_digit();
    odd_pairs(value).is_some_and(|percent| percent >= 40)
        || value.bytes().any(|it| it.is_ascii_alphabetic()) && words(value).any(is_long_number)
}

/// Whether it is words with little else, as a title or a function's name is.
pub(super) fn reads_as_words(value: &str) -> bool {
    let letters = value.bytes().filter(u8::is_ascii_alphabetic).count();
    letters * 2 > value.len() && odd_pairs(value).is_none_or(|percent| percent < 30)
}

/// For each letter, those that often follow it in English and in programs.
const FOLLOWERS: [&str; 26] = [
    "bcdfgiklmnprstuvwxy",
    "aeijlorsuy",
    "acehiklorstuy",
    "abdeilorsuy",
    "abcdefgilmnpqrstvwxy",
    "aefilortuy",
    "aeghilnorsu",
    "aeiortu",
    "abcdefglmnoprstvxz",
    "aeosu",
    "aeis",
    "adefilopstuy",
    "abeilmopsuy",
    "acdefgiklnopstuvy",
    "abcdfgiklmnoprstuvwx",
    "aehiloprstuy",
    "u",
    "acdegiklmnorstuvy",
    "acehiklmopstuwy",
    "acehiloprstuwy",
    "abcdefgilmnprst",
    "aeio",
    "aehinors",
    "aceipt",
    "eimnopst",
    "aeio",
];

/// The percentage of neighbouring letters and digits that a word would not have, if there are
/// enough of them to tell. It is near 75 in Base64 and hexadecimal, and 15 in names.
fn odd_pairs(value: &str) -> Option<usize> {
    let (odd, pairs) = count_pairs(value);
    (odd >= 4).then(|| odd * 100 / pairs)
}

/// How many pairs are odd, and how many there are.
fn count_pairs(value: &str) -> (usize, usize) {
    let (mut pairs, mut odd) = (0, 0);
    for (first, second) in value.bytes().zip(value.bytes().skip(1)) {
        let are_digits = first.is_ascii_digit() && second.is_ascii_digit();
        if are_digits || !first.is_ascii_alphanumeric() || !second.is_ascii_alphanumeric() {
            continue;
        }
        let starts_word = first.is_ascii_lowercase() && second.is_ascii_uppercase();
        pairs += 1;
        odd += usize::from(starts_word || !follows(first, second));
    }
    (odd, pairs)
}

fn follows(first: u8, second: u8) -> bool {
    let followers = FOLLOWERS.get(usize::from(first.to_ascii_lowercase().wrapping_sub(b'a')));
    followers.is_some_and(|it| it.as_bytes().contains(&second.to_ascii_lowercase()))
}
