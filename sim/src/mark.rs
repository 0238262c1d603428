//! Names for every fault that the actors inject and every outcome that the loop can reach.

mod counts;
mod set;

use std::fmt;

pub use counts::Counts;
use serde::{Deserialize, Serialize};
pub(crate) use set::MarkSet;

macro_rules! marks {
    ($($group:ident $($shared:ident)? {
        $($name:ident $code:literal $doc:literal $($own:ident)?,)*
    })*) => {
        /// Something that a search should reach. Faults can be switched off by name.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Mark {
            $($(#[doc = $doc] #[serde(rename = $code)] $name,)*)*
        }

        impl Mark {
            /// Every mark, group by group.
            pub const ALL: &[Self] = &[$($(Self::$name,)*)*];

            /// The name in reports.
            pub fn name(self) -> &'static str {
                match self { $($(Self::$name => $code,)*)* }
            }

            /// What it stands for.
            pub fn meaning(self) -> &'static str {
                match self { $($(Self::$name => $doc,)*)* }
            }

            /// Who causes it.
            pub fn group(self) -> Group {
                match self { $($(Self::$name => Group::$group,)*)* }
            }

            fn has(self, flag: Flag) -> bool {
                let shared: &[Flag] = match self { $($(Self::$name)|* => &[$(Flag::$shared)?],)* };
                let own: &[Flag] = match self { $($(Self::$name => &[$(Flag::$own)?],)*)* };
                shared.contains(&flag) || own.contains(&flag)
            }
        }
    };
}

/// Who causes a [`Mark`]. All but the last two are faults.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Group {
    Server,
    Client,
    /// A client, in how it uses tasks.
    Tasks,
    Retry,
    User,
    Provider,
    Stream,
    Model,
    Tool,
    Time,
    /// Something is far larger than usual.
    Size,
    /// One part of the library is given an input of its own.
    Input,
    /// The server, in what it asks of a client.
    Request,
    /// A decision of the loop's, within a run.
    Decision,
    /// A way to end.
    Ending,
}

/// Stands at the end of a row, or after a group's name for all rows of that block.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Flag {
    DriveOnly,
    Harmless,
}

marks! {
    Server {
        TightBudget "tight-budget" "A ceiling is low enough to be reached.",
        TightTool "tight-tool" "The only tool on offer soon meets its own ceiling, or costs more than is left.",
        Suspended "suspended" "Each run is saved to bytes and resumed after every input.",
        OddServerIds "odd-server-ids" "The server's request ids include 0, an empty string, and 1 beside \"1\".",
        SeededHistory "seeded-history" "The run starts from earlier messages.",
        NoApprover "no-approver" "There are commit tools and nobody to approve them.",
        AsksUser "asks-user" "The client's user has to approve each commit, through elicitation.",
        TypedAnswer "typed-answer" "The task's answer has to fit a type.",
        TaskSettings "task-settings" "The task has a system prompt, temperature or preferences of its own.",
        TaskBudget "task-budget" "The task lowers some of the policy's ceilings, and tries to raise others.",
        FewerTools "fewer-tools" "The task may use only some of the tools.",
        PromptImage "prompt-image" "The prompt has images.",
        UntrustedPrompt "untrusted-prompt" "The task says that its prompt is untrusted.",
        Continued "continued" "The earlier messages come with their record, or with a label of distrust.",
        OwnHandler "own-handler" "A handler of the server's own starts the run, and gets its record.",
        SmallLedger "small-ledger" "The ledger has room for only a few states.",
        ChangedAuthority "changed-authority" "The authorizer refuses for a while, or panics, where it allowed before.",
        Crash "crash" "A replica restarts and forgets what it was doing.",
        OnRuntime "on-runtime" "The server is the real one, on tokio and rmcp.",
        Panics "panics" "Tools, the approver, the server's model and the record hook fail by panicking.",
        PanicsAtOnce "panics-at-once" "A tool or the approver panics before it returns a future.",
        DroppedFuture "dropped-future" "A cancelled call's future is dropped, wherever it waits.",
        SmallPipe "small-pipe" "Lines are read and written in pieces.",
        Echo "echo" "Each response comes in one read with a second that says something else.",
        ReaderStops "reader-stops" "The client reads only what it must in order to answer.",
        RmcpTransport "rmcp-transport" "The server is on rmcp's own transport.",
        NotSignedIn "not-signed-in" "The principal hook refuses a call.",
        WrongArguments "wrong-arguments" "A call's arguments do not fit the outer tool.",
        Unreadable "unreadable" "A reply holds half a surrogate pair, which rmcp cannot read.",
        FewPlaces "few-places" "The runner has room for only a few open runs.",
        ClockSteps "clock-steps" "A replica's wall clock is set back or forward.",
        SlowLedger "slow-ledger" "The ledger takes its time over a claim or a commit.",
        LedgerUnreachable "ledger-unreachable" "A claim, a commit or a sweep does not reach the ledger.",
        WriteUnconfirmed "write-unconfirmed" "The ledger applies a write and reports a failure.",
    }
    Client {
        OldRevision "old-revision" "The client speaks a revision without sampling tools.",
        NoSampling "no-sampling" "The client does not declare sampling.",
        NoTools "no-tools" "The client declares sampling without tools, or declares them wrongly.",
        OddClientIds "odd-client-ids" "The client's request ids include 0, an empty string, and 1 beside \"1\".",
        StrictGate "strict-gate" "The client's own limits are low enough to be reached.",
        Deny "deny" "The user refuses the request.",
        DenyInWords "deny-in-words" "The user refuses, and the host says so under a code other than -1.",
        UnexplainedError "unexplained-error" "The client answers with an error that does not name its cause.",
        DenyReply "deny-reply" "The user refuses the model's reply.",
        EditRequest "edit-request" "The user edits the request.",
        EditReply "edit-reply" "The user edits the model's reply.",
        NoElicitation "no-elicitation" "The client cannot show its user a form.",
        UserDeclines "user-declines" "The user declines a commit.",
        UserDismisses "user-dismisses" "The user closes the form about a commit.",
        NearlyYes "nearly-yes" "The form comes back without a yes in it, or in another shape.",
        FormFails "form-fails" "The client answers the form with an error, or stays away.",
        ReplayedYes "replayed-yes" "A yes to the last form is sent again while the next is open.",
        ProviderError "provider-error" "The client answers with an error.",
        Silence "silence" "The client does not answer until it is too late.",
        DuplicateReply "duplicate-reply" "The client answers twice.",
        StrayReply "stray-reply" "The client answers a request that was never made.",
        RetypedReply "retyped-reply" "The client answers 1 as \"1\", or the reverse.",
        Cancel "cancel" "The client cancels its call.",
        StrayCancel "stray-cancel" "The client cancels a call that it never made.",
        Disconnect "disconnect" "The connection is lost.",
        Ping "ping" "The client pings.",
        Progress "progress" "The client reports progress.",
        Junk "junk" "The client sends something that is not JSON-RPC.",
    }
    Tasks {
        UsesTasks "uses-tasks" "Clients that know tasks come and go, on the real server.",
        SamplingTask "sampling-task" "The client makes a task of each sampling request.",
        ResultNotReady "result-not-ready" "The client answers tasks/result with an error, and has to be polled.",
        MisplacedTask "misplaced-task" "A task comes in the place of a reply that cannot be one.",
        OtherTaskTool "other-task-tool" "A task is asked of a tool that cannot be one, or that never ends.",
        SecondConnection "second-connection" "Another connection opens, with the same capabilities or others.",
        CancelTask "cancel-task" "The client cancels its task, which may be over.",
        ExtraPoll "extra-poll" "The client asks about its task once more, on any connection.",
        OthersTask "others-task" "A task is asked about by somebody else, or under a wrong id.",
        StaleUpdate "stale-update" "A task gets an answer under a key that is spent, or was never issued.",
        ListsTools "lists-tools" "The client lists the tools, to see which can be tasks.",
    }
    Retry {
        MissingAnswer "missing-answer" "A retry comes without the answer.",
        ExtraAnswers "extra-answers" "A retry holds answers that were not asked for.",
        MalformedAnswers "malformed-answers" "A retry's inputResponses are of the wrong type.",
        NearMiss "near-miss" "The state comes with a principal or arguments that differ as little as can be.",
        RepeatedRetry "repeated-retry" "A retry is sent again, at once or later.",
        ForkedRetry "forked-retry" "A state is sent again with another reply.",
        LostResponse "lost-response" "A response is lost, so the retry is sent again.",
        TamperedState "tampered-state" "The state is altered.",
        OtherPrincipal "other-principal" "Somebody else sends the state.",
        OtherCall "other-call" "The state is sent with other arguments, or to another tool.",
        DroppedElicitation "dropped-elicitation" "From one retry on, the client no longer declares elicitation.",
        DroppedCapability "dropped-capability" "A retry no longer declares what the run needs.",
    }
    Provider {
        Direct "direct" "The loop asks a provider, through the real translation, and not the client.",
        RateLimited "rate-limited" "The provider is rate-limited or overloaded, with Retry-After or without.",
        OutOfQuota "out-of-quota" "The provider refuses for good: no credit, or a wrong key.",
        GarbledResponse "garbled-response" "The response is not of the API's shape.",
        BadArguments "bad-arguments" "A call's arguments are cut off, or not a JSON object.",
        SloppyIds "sloppy-ids" "Calls have no id, or count from call_0 in every turn.",
    }
    Model {
        NeverStops "never-stops" "The model uses tools whenever it may.",
        UnknownTool "unknown-tool" "A use names a tool that was not offered.",
        InvalidInput "invalid-input" "A use's input just misses the schema.",
        ObeysInjection "obeys-injection" "The model calls a commit tool, as a result told it to.",
        ReusedId "reused-id" "A use has the id of one in an earlier round.",
        OddId "odd-id" "A use's id is \"0\", has escapes, or looks like a renamed one.",
        UseMeta "use-meta" "A use has _meta that must come back." Harmless,
        LoneBlock "lone-block" "One use comes without an array around it." Harmless,
        TextBesideUses "text-beside-uses" "Text stands before, between or after the uses." Harmless,
        UsesUnderEndTurn "uses-under-end-turn" "Uses come with the stopReason endTurn, or a provider's own." Harmless,
        NoStopReason "no-stop-reason" "The reply has no stopReason." Harmless,
        ManyBlocks "many-blocks" "The answer is no block, or several, with an image among them.",
        LooseJson "loose-json" "The reply has line breaks, escaped keys and unknown fields.",
        FramedAnswer "framed-answer" "A typed answer comes in a fence, among remarks or with a repeated key.",
        MisfitAnswer "misfit-answer" "The answer does not fit its type.",
        EmptyId "empty-id" "A use has an empty id.",
        DuplicateId "duplicate-id" "Two uses of one reply have the same id.",
        TruncatedCall "truncated-call" "Uses come in a reply that was cut off.",
        TruncatedAnswer "truncated-answer" "The answer was cut off.",
        ProviderWord "provider-word" "The stopReason is a provider's word for a finished or a broken-off reply.",
        BlankAnswer "blank-answer" "The answer is only white space.",
        OddStopReason "odd-stop-reason" "The answer stops for a reason of the provider's own.",
        ToolStopWithoutUse "tool-stop-without-use" "The stopReason is toolUse, and there is no use.",
        UseUnderNone "use-under-none" "The model uses a tool under toolChoice none.",
        TextUnderRequired "text-under-required" "The model answers under toolChoice required.",
        WrongRole "wrong-role" "The reply is not the assistant's, or holds a tool result.",
        MalformedReply "malformed-reply" "The reply breaks the schema.",
        DeepReply "deep-reply" "An unknown field of a block nests to the limit, or past it.",
    }
    Tool {
        ToolError "tool-error" "A tool fails, in words meant for the model.",
        InternalError "internal-error" "A tool fails, in words that must stay on the server.",
        ToolHangs "tool-hangs" "A tool does not finish until it is too late.",
        ToolRepeats "tool-repeats" "A tool reports twice.",
        HugeResult "huge-result" "A result is at the size limit, or past it.",
        SecretResult "secret-result" "A result holds a credential.",
        LookAlikeResult "look-alike-result" "A result holds what only looks like a credential.",
        InjectedResult "injected-result" "A result holds instructions for the model.",
        ImageResult "image-result" "A result is an image, at the size limit or past it.",
        BlocksResult "blocks-result" "A result has several blocks, links, resources or structured content.",
        AudioResult "audio-result" "One of those blocks is audio.",
        UpstreamTools "upstream-tools" "A tool is another MCP server's, with any annotations and any outcome.",
        ApprovalRefused "approval-refused" "The approver refuses a commit.",
        ApproverSilent "approver-silent" "The approver does not answer until it is too late.",
    }
    Time {
        Timeout "timeout" "The next timeout passes while an answer is on its way.",
        AtTheLimit "at-the-limit" "An answer arrives in the very millisecond of a timeout.",
        JustInTime "just-in-time" "Time runs on to a millisecond before the next timeout.",
        EarlyTick "early-tick" "The loop is woken for nothing.",
        LateArrival "late-arrival" "Something that was held back arrives while runs are open.",
        SecondThoughts "second-thoughts" "The client, a tool or the approver answers twice, and differently.",
    }
    Size {
        ManyCalls "many-calls" "A reply has up to a thousand calls.",
        ManyRounds "many-rounds" "The model uses tools for up to 300 rounds.",
        ManyRuns "many-runs" "Up to 500 runs share the connection.",
        ManyTools "many-tools" "The catalog has up to 600 more tools, some with long names.",
        ManyLevels "many-levels" "Loops nest up to 70 deep.",
        ManyErrors "many-errors" "The provider fails up to 300 times in a row.",
        LongHistory "long-history" "The run starts from up to 600 earlier rounds.",
        LongPrompt "long-prompt" "The prompt has up to 4 MiB.",
        LongImage "long-image" "The prompt has an image of up to 4 MiB.",
        LongInput "long-input" "A call's input has up to 4 MiB, and may miss the schema at its very end.",
        LongId "long-id" "Ids of tool uses have up to 128 KiB, and differ only at the end.",
        LongResult "long-result" "A text, JSON or an image of up to 4 MiB is a tool's result.",
        LongAnswer "long-answer" "The answer has up to 4 MiB, in one block or in many.",
        LargeNumbers "large-numbers" "Tokens, spend, timeouts and the clock need more than 16 or 32 bits.",
    }
    Input {
        OddTranscript "odd-transcript" "Admission and the gate get a generated request and reply.",
        OddTranslation "odd-translation" "The providers' adapters get a generated message, in any format.",
        OddJson "odd-json" "The JSON parser gets damaged text, and the catalog mutated tools.",
        OddPolicy "odd-policy" "The policy reader gets a file that may be unsound.",
        OddEvents "odd-events" "A run or the ledger gets events that no party would cause.",
        DamagedState "damaged-state" "A suspended run or a sealed state is damaged or forged.",
        StoredInput "stored-input" "A part gets an input that fuzzing has kept, as it is or mutated.",
        OddCatalog "odd-catalog" "Nested loops lend each other in any order, and in circles.",
        OddUse "odd-use" "A run, a retry or the ledger is used in a way that the simulated server does not.",
        OddSecret "odd-secret" "The redactor gets a credential of any known shape, under patterns that overlap it.",
        OddResponse "odd-response" "A direct connection gets any status, headers and size, and a quotation of its key.",
        OddRunner "odd-runner" "A runner is built, called or left in a way that the simulated server is not.",
        LongOutage "long-outage" "A shared ledger is down for about as long as one of the timeouts.",
    }
    Decision {
        RanInParallel "ran-in-parallel" "Calls overlapped.",
        RanOutOfOrder "ran-out-of-order" "A later call finished first.",
        RanCommit "ran-commit" "A commit ran after its approval.",
        RanAfterConsent "ran-after-consent" "A commit ran after the user's yes.",
        RanAfterUntrusted "ran-after-untrusted" "A commit was approved, and ran, after an untrusted result.",
        AskedUserAgain "asked-user-again" "A form was sent again to a client that came back without it.",
        GaveUpAsking "gave-up-asking" "A commit was refused after three forms without an answer.",
        LeftUserAlone "left-user-alone" "A commit was refused, unasked, after three noes.",
        FormTimedOut "form-timed-out" "A form was withdrawn, and its commit refused.",
        AskedModelAgain "asked-model-again" "An answer that did not fit was asked for again.",
        RanNested "ran-nested" "A nested loop started.",
        RanBesideAnother "ran-beside-another" "Two runs were open at once.",
        RenamedId "renamed-id" "A repeated id was renamed.",
        Retried "retried" "A request was sent again after an error.",
        CallTimedOut "call-timed-out" "A call got a timeout as its result.",
        IgnoredLate "ignored-late" "A late reply or result changed nothing.",
        RefusedUnknown "refused-unknown" "A call to an unknown tool was refused.",
        RefusedInvalid "refused-invalid" "A call with invalid input was refused.",
        RefusedUnauthorized "refused-unauthorized" "The authorizer refused a call.",
        RefusedWithdrawn "refused-withdrawn" "A commit was refused after an untrusted result.",
        RefusedUnapproved "refused-unapproved" "A commit was refused for want of approval.",
        RefusedCalls "refused-calls" "A call was over max_tool_calls.",
        RefusedPerTool "refused-per-tool" "A call was over its tool's ceiling.",
        RefusedDepth "refused-depth" "A nested loop was over max_depth.",
        RefusedCost "refused-cost" "A call would have left too little for the answer.",
        RefusedState "refused-state" "A retry was refused and ran nothing.",
        StoredAnswer "stored-answer" "An identical retry got the stored answer.",
        UnfinishedRetry "unfinished-retry" "An identical retry was told that the first had not finished.",
        BecameTask "became-task" "A call became a task.",
        RefusedTask "refused-task" "A request about somebody else's task was refused.",
        TaskExpired "task-expired" "A task was gone after its ttl.",
        AskedAgain "asked-again" "A task sampled again after losing its connection.",
        FetchedAgain "fetched-again" "A sampling task's result was asked for on a later connection.",
        CancelledSamplingTask "cancelled-sampling-task" "A sampling task that was no longer wanted was cancelled.",
        GateRefused "gate-refused" "The client's gate refused a request by its limits.",
    }
    Ending {
        Answered "answered" "The model answered freely.",
        AnswerForced "answer-forced" "A ceiling forced the answer.",
        AnswerTyped "answer-typed" "The model gave an answer that fits its type.",
        TypedAnswerForced "typed-answer-forced" "It did so when a ceiling forced the answer.",
        FallbackPrompt "fallback-prompt" "The fallback prompt was answered.",
        FallbackAnswer "fallback-answer" "A denial gave the fallback answer.",
        Unsupported "unsupported" "The client lacked a revision or a capability.",
        Denied "denied" "A request was denied.",
        Cancelled "cancelled" "The call was cancelled.",
        Disconnected "disconnected" "The connection was lost.",
        RequestTimedOut "request-timed-out" "A reply did not come in time.",
        DeadlinePassed "deadline-passed" "The run's deadline passed.",
        OutOfRequests "out-of-requests" "max_requests was reached.",
        OutOfTokens "out-of-tokens" "max_total_tokens was reached.",
        OutOfSpend "out-of-spend" "max_spend was reached.",
        OutOfBytesIn "out-of-bytes-in" "max_bytes_in was reached.",
        OutOfBytesOut "out-of-bytes-out" "max_bytes_out was reached.",
        OutOfState "out-of-state" "max_state_bytes was reached.",
        ProviderFailed "provider-failed" "An error was not retried.",
        Rejected "rejected" "A reply could not be trusted.",
        Abandoned "abandoned" "The client never came back.",
        Interrupted "interrupted" "A turn was never finished or stored.",
    }
    Provider DriveOnly {
        ErrorBurst "error-burst" "The provider fails more often in a row than an SDK tries.",
        ContextOverflow "context-overflow" "The provider says that the history is too long.",
        LargeUsage "large-usage" "The reported usage all but fills the context window.",
        SummaryFails "summary-fails" "Every try at a request for a summary fails.",
        EmptySummary "empty-summary" "A request for a summary gets an empty reply.",
    }
    Stream DriveOnly {
        TinyDeltas "tiny-deltas" "Each delta is one character, so some are blank.",
        EmptyDeltas "empty-deltas" "Empty deltas come before, between and after the others.",
        EmptyContent "empty-content" "Each chunk of a call has an empty text too.",
        WholeCalls "whole-calls" "A call comes in one piece: one delta, or on Responses its last events.",
        Interleaved "interleaved" "The deltas of several calls alternate.",
        IndexFromOne "index-from-one" "The first call has index 1.",
        SameIndex "same-index" "Every call has index 0.",
        RepeatedName "repeated-name" "Each delta repeats its call's name.",
        RepeatedId "repeated-id" "Each delta repeats its call's id.",
        EmptyFields "empty-fields" "A call's later deltas have an empty id and name.",
        LateName "late-name" "A call's name comes only in its second delta.",
        NoIndex "no-index" "Calls come whole, and without an index.",
        CallsAtFinish "calls-at-finish" "All calls come in one chunk, with the finish reason.",
        RepeatedFinish "repeated-finish" "Two chunks have the finish reason.",
        NoChoices "no-choices" "The first chunk has no choices.",
        KeepAlives "keep-alives" "Pings or comments stand between the events.",
        StreamStalls "stream-stalls" "The stream pauses within an event, until the agent has dealt with what came.",
        StreamError "stream-error" "An error event ends the stream.",
        StreamEnds "stream-ends" "The stream ends without its last events.",
        StreamDropped "stream-dropped" "The connection is lost in the middle of a stream.",
        StreamHangs "stream-hangs" "The stream is silent for seconds, and then the connection is lost.",
    }
    Model DriveOnly {
        ParallelCalls "parallel-calls" "A reply has several calls.",
        SameToolTwice "same-tool-twice" "A reply calls one tool more than once.",
        IdenticalCalls "identical-calls" "A reply has two calls with the same tool and arguments.",
        LargeBatch "large-batch" "A reply has from six to a dozen calls.",
        NoArguments "no-arguments" "A call has no arguments at all, not even {}.",
        BlankText "blank-text" "A text of line breaks stands before the calls.",
        LongText "long-text" "A reply has some 10,000 tokens of text.",
        Reasoning "reasoning" "A reply starts with reasoning, which may have to come back.",
        ReasoningBetween "reasoning-between" "Reasoning stands before each call.",
        ReasoningTwice "reasoning-twice" "A reply starts with two blocks of reasoning.",
        HiddenReasoning "hidden-reasoning" "Reasoning has a signature and no text.",
        RedactedReasoning "redacted-reasoning" "Reasoning is all ciphertext.",
        UnaskedSummary "unasked-summary" "Reasoning has a summary that was not asked for, as gateways give it.",
        TextBetween "text-between" "Text stands between the calls.",
        OnlyReasoning "only-reasoning" "A reply has reasoning and nothing else.",
        EmptyReply "empty-reply" "A reply has nothing in it.",
        Refusal "refusal" "The provider's filter stops a reply.",
    }
    Tool DriveOnly {
        OutOfOrder "out-of-order" "The calls of a reply finish last first.",
        EmptyResult "empty-result" "A result is empty.",
        ListResult "list-result" "A result is a list: a JSON array, or several blocks over MCP.",
        StructuredResult "structured-result" "A result has structuredContent.",
        OwnError "own-error" "A turn fails with nothing injected, as when a tool of the agent's raises.",
        EmptyError "empty-error" "A tool fails without a word.",
    }
    User DriveOnly {
        LongConversation "long-conversation" "The conversation goes on until the agent trims or summarises it.",
        CancelBeforeReply "cancel-before-reply" "The user cancels while the model is being waited for.",
        CancelInStream "cancel-in-stream" "The user cancels in the middle of a stream.",
        CancelInTool "cancel-in-tool" "The user cancels while a tool runs.",
        CancelInSummary "cancel-in-summary" "The user cancels while a summary is being waited for.",
        KillBeforeReply "kill-before-reply" "The agent is killed while it waits for the model.",
        KillInStream "kill-in-stream" "The agent is killed in the middle of a stream.",
        KillInTool "kill-in-tool" "The agent is killed while a tool runs.",
        KillBetweenTurns "kill-between-turns" "The agent is killed after a turn.",
        DenyCall "deny-call" "The user denies permission for one call of a reply.",
        DenyAll "deny-all" "The user denies permission for every call of a reply.",
        CancelInPermission "cancel-in-permission" "The user cancels while the agent asks for permission.",
        KillInPermission "kill-in-permission" "The agent is killed while it asks for permission.",
    }
    Request DriveOnly {
        UndeclaredTools "undeclared-tools" "A request has tools or toolChoice, which the client did not declare.",
        UnbalancedHistory "unbalanced-history" "A round's results are missing, misplaced or not its own.",
        MutatedRequest "mutated-request" "One value of a request is changed at random.",
        SplitPrompt "split-prompt" "The prompt is several blocks, or several messages.",
        OddSettings "odd-settings" "A request has every optional setting, an empty toolChoice or a draft-07 schema.",
        UnknownFields "unknown-fields" "A request and a message have fields that the schema does not know.",
        OddState "odd-state" "The requestState is JSON, padded, not ASCII, or long.",
        NoState "no-state" "Input is asked for without a requestState.",
        StateOnly "state-only" "An input_required result holds only a requestState.",
    }
}

impl Mark {
    /// Whether a simulated run can reach it. The others need an outside program.
    pub fn in_simulation(self) -> bool {
        !self.has(Flag::DriveOnly)
    }

    /// Whether it is only another way to write a sound reply, which gives nobody cause to refuse.
    #[cfg(feature = "cli")]
    pub(crate) fn is_harmless(self) -> bool {
        self.has(Flag::Harmless)
    }

    /// Whether an actor causes it, rather than the loop.
    pub fn is_fault(self) -> bool {
        !matches!(self.group(), Group::Decision | Group::Ending)
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

/// A few marks, as on one step.
pub(crate) type Marks = smallvec::SmallVec<[Mark; 8]>;
