//! What the name of a variable, field, header or flag says about its value.

use compact_str::CompactString;
use memchr::memchr_iter;
use smallvec::SmallVec;

/// Whether a variable, field, header or flag of this name usually holds a secret.
///
/// Letter case and separators make no difference.
///
/// ```
/// use samploop::policy::is_secret_name;
///
/// assert!(["DB_PASSWORD", "GH_PAT", "--api-key", "clientSecret"].into_iter().all(is_secret_name));
/// assert!(!["PATH", "MAX_TOKENS", "PASSWORD_FILE", "nextPageToken"].into_iter().any(is_secret_name));
/// ```
pub fn is_secret_name(name: &str) -> bool {
    // The shell's working directory. Only in a connection string is it a password.
    name != "PWD" && meaning(name).is_some()
}

/// What a name stands for, from the least sure to be a secret to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Meaning {
    /// Some key, perhaps only that of a map.
    AnyKey,
    /// A secret if a machine made the value.
    Token,
    /// A secret, which a person may have chosen.
    Secret,
    /// A secret that may be an ordinary word.
    Password,
}

/// After a secret's name, these say which one it is or how it is written.
const VARIANTS: &str = "b base confirm confirmation data dev development hex live new \
    old plain primary prod production raw secondary staging str string test v value";
/// After a secret's name, these make it the name of something else.
const PROPERTIES: &str = "age algorithm arn at auth chars checksum cmd command count days digest \
    dir enabled endpoint env error expiration expires expiry field file fingerprint format hash \
    header helper hint host id ids index label last len length limit location manager max method \
    min mode name names param path pattern policy prefix prompt provider ref regex region required \
    reset sha size source store time timeout ttl type uri url uuid var version";
/// Before `key` or `token`, these make it a credential.
const GRANTS: &str = "access account admin aes api app application auth bearer bot client consumer \
    crypto decryption deploy enc encryption hmac jwt licence license master oauth personal priv \
    private refresh secret security service session shared signing storage subscription webhook";
/// Before `key` or `token`, these make it something that the caller is meant to read.
const LOOKUPS: &str = "bos cache cancel cancellation change continuation cursor dedup delta eos \
    foreign gpg hash idempotency issue lookup next object pad page pagination paging partition prev \
    previous primary progress project pub public publishable range request resume routing row site \
    sort start sync unique unk";
/// Before `pass`, `password` or `secret`, these make it a switch or a stage.
const SWITCHES: &str = "allow ask boarding change enter first forgot has hide is last multi no one \
    proxy render require second show single use";

pub(super) fn meaning(name: &str) -> Option<Meaning> {
    let words: SmallVec<[CompactString; 8]> = words(name).map(lowercase).collect();
    let is_variant = |word: &str| word.parse::<u32>().is_ok() || is_among(word, VARIANTS);
    let (at, meaning) = (0..words.len()).rev().find_map(|at| {
        let before = at.checked_sub(1).map_or("", |before| &words[before]);
        Some((at, of_word(before, &words[at])?))
    })?;
    let after = &words[at + 1..];
    if after.iter().all(|word| is_variant(word)) {
        return Some(meaning);
    }
    // `OPENAI_API_KEY_ACME` is a key, and `API_KEY_HEADER` is not.
    let is_property = after.iter().any(|word| is_among(word, PROPERTIES));
    (meaning >= Meaning::Secret && !is_property).then_some(Meaning::AnyKey)
}

/// The meaning of `word`, given the word before it.
fn of_word(before: &str, word: &str) -> Option<Meaning> {
    let ending = |ending| word.strip_suffix(ending);
    // In `PGPASSWORD` and `apikey`, the word before is joined on.
    let qualifier = |joined| if str::is_empty(joined) { before } else { joined };
    let unless_switch = |meaning| (!is_among(before, SWITCHES)).then_some(meaning);
    if ["password", "passwd", "passphrase"].into_iter().any(|end| ending(end).is_some()) {
        return unless_switch(Meaning::Password);
    }
    if ending("secret").is_some() {
        return unless_switch(Meaning::Secret);
    }
    if let Some(joined) = ending("token") {
        return match qualifier(joined) {
            // The client token of a cloud API makes a request idempotent.
            "client" => None,
            word if is_among(word, GRANTS) => Some(Meaning::Secret),
            word if is_among(word, LOOKUPS) => None,
            _ => Some(Meaning::Token),
        };
    }
    if let Some(joined) = ending("key") {
        return match qualifier(joined) {
            // These also say under which key of a map a thing is kept.
            "account" | "app" | "client" | "service" | "session" | "storage" => {
                Some(Meaning::Token)
            }
            word if is_among(word, GRANTS) || word.ends_with("access") => Some(Meaning::Secret),
            word if is_among(word, LOOKUPS) || !joined.is_empty() => None,
            _ => Some(Meaning::AnyKey),
        };
    }
    match (before, word) {
        (_, "pwd") | ("pass", "word" | "phrase") => Some(Meaning::Password),
        ("", "pass") => Some(Meaning::Secret),
        (_, "pass" | "pw" | "passcode" | "requirepass" | "sshpass") => {
            unless_switch(Meaning::Password)
        }
        (_, "authorization") => Some(Meaning::Secret),
        (_, "auth" | "bearer" | "cookie" | "credential" | "credentials" | "creds" | "pat") => {
            unless_switch(Meaning::Token)
        }
        _ => None,
    }
}

/// The runs of letters and of digits in `text`, with `camelCase` and `HTTPServer` taken apart.
pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    let mut rest = text;
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches(|letter: char| !letter.is_ascii_alphanumeric());
        let bytes = rest.as_bytes();
        let count = |from: usize, class: fn(&u8) -> bool| {
            bytes[from..].iter().take_while(|byte| class(byte)).count()
        };
        let capitals = count(0, u8::is_ascii_uppercase);
        let length = match (capitals, count(capitals, u8::is_ascii_lowercase)) {
            (0, 0) => count(0, u8::is_ascii_digit),
            (0 | 1, small) | (_, small @ 0) => capitals + small,
            _ => capitals - 1,
        };
        let word;
        (word, rest) = rest.split_at(length);
        (length > 0).then_some(word)
    })
}

fn lowercase(word: &str) -> CompactString {
    let mut word = CompactString::new(word);
    word.make_ascii_lowercase();
    word
}

/// Whether `word`, in any case, is one of those that spaces separate in `list`.
pub(super) fn is_among(word: &str, list: &str) -> bool {
    let (word, list) = (lowercase(word), list.as_bytes());
    let is_gap = |byte: Option<&u8>| byte.is_none_or(|&byte| byte == b' ');
    let is_whole = |at: usize| is_gap(list[..at].last()) && is_gap(list.get(at + word.len()));
    word.bytes().next().is_some_and(|first| {
        memchr_iter(first, list).any(|at| is_whole(at) && list[at..].starts_with(word.as_bytes()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_told_from_their_properties_and_from_other_keys() {
        let secret = "DB_PASSWORD PGPASSWORD MYSQL_PWD SMTP_PASS GH_PAT SECRET_KEY_BASE STRIPE_KEY \
            AWS_SECRET_ACCESS_KEY AWS_BEARER_TOKEN_BEDROCK OPENAI_API_KEY_2 OPENAI_API_KEY_ACME \
            GOOGLE_APPLICATION_CREDENTIALS HF_TOKEN X-API-Key APIKey apikey clientSecret --token \
            _authToken spring.datasource.password PassWord Authorization";
        let other = "PATH PWD OLDPWD HOME SSH_AUTH_SOCK GIT_ASKPASS GIT_AUTHOR_NAME MAX_TOKENS \
            TOKEN_LIMIT TOKENIZERS_PARALLELISM PASSWORD_FILE API_KEY_HEADER AWS_ACCESS_KEY_ID \
            KEYBOARD MONKEY secretary SECRET_NAME publicKey next_page_token progressToken \
            proxy_pass has_password é";
        assert_eq!(secret.split(' ').find(|name| !is_secret_name(name)), None);
        assert_eq!(other.split(' ').find(|name| is_secret_name(name)), None);
    }
}
