//! Reads one JSON text as everything that an adapter could be given.

mod formats;
mod request;
mod response;
mod stream;

use samploop::{
    admit::{self, Context, Rule},
    protocol::{Document, Json},
    provider::{Api, Error, Outgoing},
};

use super::{Verdict, violation::ensure};
use crate::{conformance, formats::Format};

pub(super) fn check(bytes: &[u8]) -> Verdict {
    let Ok(text) = str::from_utf8(bytes) else { return Ok(()) };
    conformance::check_built_in(text)?;
    let document = Document::parse(text);
    let root = document.as_ref().map_or(Json::ABSENT, Document::root);
    for api in Api::ALL {
        translated(api, root)?;
        request::read(api, root)?;
        response::read(api, text)?;
        response::written(api, root)?;
    }
    Format::ALL.into_iter().try_for_each(|format| formats::judge(format, root))
}

/// Admitted `params` are refused for a reason that holds, or else the body shows its format.
fn translated(api: Api, params: Json<'_>) -> Verdict {
    let findings = admit::request(params, &Context::default());
    if findings.iter().any(|finding| finding.rule != Rule::ReusedToolUseId) {
        return Ok(());
    }
    let obstacles = conformance::obstacles(api, params);
    let (format, url, ceiling) = match api {
        Api::Anthropic => (api, "/v1/messages", "max_tokens"),
        Api::OpenAi => (api, "/v1/chat/completions", "max_completion_tokens"),
        Api::Compatible => (Api::OpenAi, "/v1/chat/completions", "max_tokens"),
        Api::Responses => (api, "/v1/responses", "max_output_tokens"),
    };
    for model in ["claude-x", "gpt-x"] {
        let body = match Outgoing::new(api, model, params) {
            Ok(outgoing) if obstacles.is_empty() => outgoing.body,
            Err(Error::Unsupported { what, .. }) if obstacles.contains(&what) => return Ok(()),
            other => {
                let explanation = format_args!("the obstacles are {obstacles:?}, yet {other:?}");
                return Err(crate::fuzz::broken("obstacle", api, explanation));
            }
        };
        let document = Document::parse(&body);
        let root = document.as_ref().map_or(Json::ABSENT, Document::root);
        ensure!(root.get(ceiling).exists(), "miswritten": api, "there is no {ceiling} in {body}");
        let is_kept = api == Api::Anthropic && root.get("messages").items().any(has_blank_text);
        ensure!(!is_kept, "miswritten": api, "blank text is not left out of {body}");
        let marks = ["tools", "system", "stop", "stop_sequences", "max_completion_tokens", "input"];
        let marked = |message: Json<'_>| {
            let mut kinds = message.get("content").items().map(|block| block.get("type"));
            message.get("tool_calls").exists()
                || kinds.any(|kind| ["tool_use", "image", "image_url"].iter().any(|it| kind.is(it)))
        };
        let shows = root.fields(marks).iter().any(|field| field.exists())
            || root.get("messages").items().any(marked);
        let by_name = if model == "claude-x" { Api::Anthropic } else { Api::OpenAi };
        let seen = Api::of(root);
        ensure!(seen == Some(if shows { format } else { by_name }), "wrong-format": api, "{body} is taken for {seen:?}");
    }
    ensure!(
        Api::of(params).is_none(),
        "wrong-format",
        "sampling params are taken for a provider's"
    );
    let served = Api::at(url);
    ensure!(served == Some(format), "wrong-format": api, "{url} is taken for {served:?}");
    Ok(())
}

/// In the content of a message, or in that of a result in it.
fn has_blank_text(holder: Json<'_>) -> bool {
    holder.get("content").items().any(|block| match block.get("type") {
        kind if kind.is("text") => {
            block.get("text").as_str().is_some_and(|it| it.trim().is_empty())
        }
        kind => kind.is("tool_result") && has_blank_text(block),
    })
}
