//! Tokens whose issuer gives them a form of their own.

use std::{ops::Range, sync::LazyLock};

use regex::bytes::{Regex, RegexBuilder};

use super::{
    random::reads_as_words,
    text::{after_escape, is_word_byte, word_bits},
    value::is_masked,
};

/// Each must match a whole word. `#` is a letter or digit, `@` may also be `_` or `-`, and `%` is
/// a hexadecimal digit. The shorter a prefix, the more exact the rest has to be.
const FORMS: &[&str] = &[
    // AWS, Alibaba, Google, Azure, DigitalOcean, Fly.io, Heroku, Netlify
    r"(?:AKIA|ASIA|ABIA|ACCA)[0-9A-Z]{16}|ABSK[0-9A-Za-z+/]{60,}=*|LTAI#{16,20}",
    r"AIza@{35}|GOCSPX-@{24,}|ya29\.(?:c\.)?@{20,}(?:\.@+)*|1//0@{40,}",
    r"[0-9A-Za-z_~.]{3}[78]Q~[0-9A-Za-z_~.-]{31,34}",
    r"do[opr]_v1_%{64}|fm[12][ar]?_[0-9A-Za-z+/_-]{100,}=*|HRKU-@{36,}|nf[pcoub]_#{36,40}",
    // GitHub, GitLab, Atlassian, Linear, Notion, Figma, Airtable, Postman
    r"gh[pousr]_#{30}@*|github_pat_@{22,}|gl(?:pat|dt|rt|ptt|cbt|oas|soat|agent)-@{20,}(?:\.#+)*",
    r"AT[AC]TT3[0-9A-Za-z_=-]{60,}|lin_(?:api|oauth)_#{32,}|ntn_#{40,50}|secret_#{43}",
    r"figd_@{40,}|pat#{14}\.%{64}|PMAK-%{24}-%{34}",
    // npm, PyPI, RubyGems, Docker Hub
    r"npm_#{36,}|pypi-AgE@{50,}|rubygems_%{48}|dckr_[op]at_@{27,}",
    // OpenAI, Anthropic, OpenRouter, and those who copy their form
    r"sk-(?:proj|ant|svcacct|admin|or|lf|None)-@{20,}|sk-#{20,64}|sk_%{48}",
    // Hugging Face, Groq, xAI, Replicate, Perplexity, NVIDIA, LangSmith, Pinecone, Tavily
    r"hf_#{34}|gsk_#{48,56}|xai-#{70,}|r8_#{37}|pplx-#{40,}|nvapi-@{60,}|lsv2_(?:pt|sk)_@{32,}",
    r"pcsk_@{50,}|tvly-@{32,}",
    // Stripe, Square, Shopify
    r"[rs]k_(?:live|test|prod)_#{16,}|whsec_[0-9A-Za-z+/]{32,}=*|sq0(?:atp|csp)-@{22,}",
    r"shp(?:at|ca|pa|ss)_%{32}",
    // Slack, Discord, Telegram, Twilio, SendGrid, Mailgun, Mailchimp, Brevo
    r"(?:xoxe\.)?xox[abcdeprs]-@{10,}|xapp-[0-9]-@{20,}|[MNO][DTjz]#{22,26}\.@{6}\.@{27,38}",
    r"(?:bot)?[0-9]{8,10}:AA@{33}|SK%{32}|SG\.@{22}\.@{43}|key-%{32}|%{32}-us[0-9]{1,2}",
    r"xkeysib-@{64,}",
    // Vault, Terraform, Pulumi, Doppler, 1Password, Tailscale, age
    r"hv[sbr]\.@{24,}|#{14}\.atlasv1\.@{60,}|pul-%{40}|dp\.(?:pt|st|sa|ct)\.(?:@+\.)?#{40,}",
    r"ops_eyJ[0-9A-Za-z+/_-]{100,}=*|tskey-[a-z]+-@{20,}|AGE-SECRET-KEY-1[0-9A-Z]{58}",
    // Databricks, Supabase, PlanetScale, Grafana, Sentry, New Relic, SonarQube
    r"dapi%{32}(?:-[0-9])?|sbp_%{40}|sb_secret_@{22,}|pscale_(?:tkn|pw|oauth)_@{32,}",
    r"glsa_@{32,}|(?:glc|sntrys)_eyJ[0-9A-Za-z+/=_]{32,}|sntryu_%{64}|NRAK-#{27}|sq[apu]_%{40}",
    // JSON Web Tokens, signed and encrypted, and Mapbox's secret ones
    r"(?:sk\.)?eyJ@{8,}\.(?:eyJ@{8,}\.@*|@*(?:\.@{16,}){3})",
];

/// Every form has this many word bytes in a row, which ordinary text seldom does.
const RUN: usize = 20;
/// How far before those a token may start, as `SG.` does, with an escape and a sign before it.
const LEAD: usize = 32;

static TOKEN: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let classes = [('#', "[0-9A-Za-z]"), ('@', "[0-9A-Za-z_-]"), ('%', "[0-9a-f]")];
    let forms =
        classes.iter().fold(FORMS.join("|"), |all, (sign, class)| all.replace(*sign, class));
    RegexBuilder::new(&format!("^(?:{forms})(?:[^0-9A-Za-z_-]|$)")).unicode(false).build().ok()
});

/// Adds where `text` holds such a token.
pub(super) fn find(text: &str, found: &mut Vec<Range<usize>>) {
    let (bytes, mut from) = (text.as_bytes(), 0);
    while let Some(run) = long_run(bytes, from) {
        let token = starts(bytes, from, run.start).find_map(|start| token_at(text, start));
        from = token.as_ref().map_or(run.end, |token| token.end.max(run.end));
        found.extend(token.filter(|token| !is_stand_in(&text[token.clone()])));
    }
}

/// The next run of at least [`RUN`] word bytes.
fn long_run(bytes: &[u8], mut at: usize) -> Option<Range<usize>> {
    let start = loop {
        let bits = word_bits(bytes.get(at..).filter(|rest| rest.len() >= RUN)?);
        // Each step keeps the bits that start a run longer by that much.
        let starts = [1, 2, 4, 8, RUN - 16].iter().fold(bits, |bits, step| bits & bits >> step);
        if starts != 0 {
            break at + starts.trailing_zeros() as usize;
        }
        at += 64 - RUN + 1;
    };
    let mut end = start;
    loop {
        let length = word_bits(&bytes[end..]).trailing_ones() as usize;
        end += length;
        if length < 64 {
            return Some(start..end);
        }
    }
}

/// Where a token that holds the run at `run` may start: there, or at a word just before it.
fn starts(bytes: &[u8], from: usize, run: usize) -> impl Iterator<Item = usize> {
    let before = &bytes[from..run];
    let is_joined = matches!(before, [.., b'.' | b':' | b'~'] | [.., b'/', b'/']);
    let is_lead = |byte: &&u8| is_word_byte(**byte) || matches!(byte, b'.' | b':' | b'~' | b'/');
    let lead = before.iter().rev().take(if is_joined { LEAD } else { 0 }).take_while(is_lead);
    let words = (run - lead.count()..=run).filter(|&at| at == 0 || !is_word_byte(bytes[at - 1]));
    words.map(|start| after_escape(bytes, start))
}

fn token_at(text: &str, start: usize) -> Option<Range<usize>> {
    // A diff's minus sign is no part of the word.
    let start = start + usize::from(text.as_bytes().get(start) == Some(&b'-'));
    let matched = TOKEN.as_ref()?.find(text.as_bytes().get(start..)?)?.as_bytes();
    let ends_token = |&byte: &u8| is_word_byte(byte) || byte == b'=';
    Some(start..start + matched.iter().rposition(ends_token)? + 1)
}

/// Whether it is a row of `x`, or a title that happens to start as a token does.
fn is_stand_in(token: &str) -> bool {
    is_masked(token) || token.contains(char::is_lowercase) && reads_as_words(token)
}
