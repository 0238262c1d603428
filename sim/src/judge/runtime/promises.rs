//! What the runtime promises whatever goes wrong around it.

use std::collections::BTreeMap;

use samploop::{
    Ending, Record,
    machine::Millis,
    protocol::{Document, Envelope, RUN_KEY, RunId},
};

use super::{CREDENTIALS, ECHO, Event, progress::Progress};
use crate::judge::{Verdict, ensure, unparsable};

#[derive(Default)]
pub(crate) struct Promises {
    /// By the digits of its id.
    runs: BTreeMap<String, Run>,
    /// The tools and approvals in flight, and when each began.
    running: BTreeMap<u64, (RunId, Millis)>,
    progress: Progress,
    /// Whether a caller has cancelled.
    pub may_cancel: bool,
    /// Whether a handler may be dropped before it returns.
    pub may_drop: bool,
    /// Whether a turn may have been lost, or found no room in the ledger.
    pub may_interrupt: bool,
    /// Whether a run may have been refused, or a ledger out of reach.
    pub may_refuse: bool,
    /// Whether the server has a model for clients without tools.
    pub has_spare_model: bool,
}

#[derive(Default)]
struct Run {
    has_asked: bool,
    tool_calls: u64,
    record: Option<Box<Record>>,
    /// Whether a handler has had its final result, and whether one has had its record.
    has_result: bool,
    is_returned: bool,
    logged_records: Vec<String>,
}

impl Promises {
    /// The call `id` asks for progress under its id. `begins` is whether its run starts with it.
    pub fn ask_progress(&mut self, now: Millis, id: &str, begins: bool) {
        self.progress.ask(now, id, begins);
    }

    pub fn observe(&mut self, now: Millis, event: &Event) -> Verdict {
        match event {
            Event::Line(line) => return self.line(now, line),
            Event::Called { run, call, only_asks } => {
                self.running.insert(call.handle, (*run, now));
                self.runs.entry(run.to_string()).or_default().tool_calls += u64::from(!only_asks);
            }
            Event::Finished(handle) | Event::Dropped(handle) => {
                self.running.remove(handle);
            }
            Event::Record(record) => return self.record(record),
            Event::Returned { run, is_retry, record } => {
                return self.returned(run.as_deref(), *is_retry, record.as_deref());
            }
            Event::Log { target, fields } => return self.log(target, fields),
            Event::Broken(violation) => return Err(violation.clone()),
            Event::Sampled { .. } => {}
        }
        Ok(())
    }

    pub fn settled(&self, now: Millis) -> Verdict {
        self.progress.settled(now, self.running.values().map(|&(_, since)| since).min())
    }

    /// Checks the end, long after every deadline.
    pub fn finish(&self) -> Verdict {
        ensure!(self.running.is_empty(), LeftRunning, "a tool outlives every deadline");
        for run in self.runs.values() {
            let records = usize::from(run.record.is_some());
            ensure!(records == 1 || !run.has_asked, WrongRecord, "a run never gets its record");
            let (logged, due) = (&run.logged_records, run.record.as_deref().map(log_fields));
            ensure!(logged == due.as_slice(), WrongRecord, "a record is logged as {logged:?}");
            ensure!(
                run.is_returned || !run.has_result || self.may_drop || self.may_refuse,
                WrongRecord,
                "a run's handler gets its result and never its record"
            );
        }
        Ok(())
    }

    fn line(&mut self, now: Millis, line: &str) -> Verdict {
        let document = Document::parse(line).map_err(unparsable)?;
        let message = Envelope::read(document.root());
        let Envelope { params, result, error, .. } = message;
        ensure!(
            !error.get("message").raw().contains("panicked"),
            Crash,
            "a panic ends a call's handler"
        );
        ensure!(
            self.may_refuse || error.get("code").as_i64() != Some(-32603),
            RefusedWithoutCause,
            "a call gets the error {}",
            error.get("message").raw()
        );
        ensure!(!line.contains(ECHO), WrongEnding, "a second response replaces the first");
        let embedded =
            result.get("inputRequests").members().map(|(_, request)| request.get("params"));
        for params in embedded.chain([params]) {
            if let Some(run) = params.get("_meta").get(RUN_KEY).as_str() {
                self.runs.entry(run.into()).or_default().has_asked = true;
            }
        }
        self.progress.observe(now, message)
    }

    fn record(&mut self, record: &Record) -> Verdict {
        let run = self.runs.entry(record.run.to_string()).or_default();
        let earlier = run.record.replace(record.clone().into());
        ensure!(earlier.is_none(), WrongRecord, "a run has a second record");
        ensure!(
            self.running.values().all(|&(run, _)| run != record.run),
            LeftRunning,
            "a run has its record, and one of its tools is still running"
        );
        let lacks_tools = !(record.revision.has_tools() && record.capabilities.tools);
        ensure!(
            !self.has_spare_model || record.server_sampler == lacks_tools,
            RuntimeDiffers,
            "the spare model answers for a client with tools, or not for one without"
        );
        ensure!(
            self.may_interrupt || record.reason != Ending::Interrupted,
            WrongEnding,
            "a run ends as interrupted, and no turn of it was lost"
        );
        ensure!(
            self.may_cancel || record.reason != Ending::Cancelled,
            WrongEnding,
            "a run ends as cancelled, and nobody has cancelled"
        );
        ensure!(
            record.counters.tool_calls >= run.tool_calls || record.reason == Ending::Interrupted,
            WrongRecord,
            "a record leaves out calls that ran"
        );
        Ok(())
    }

    /// Only the call that ends a run gets its record. A retry may get a stored result without one.
    fn returned(&mut self, run: Option<&str>, is_retry: bool, record: Option<&Record>) -> Verdict {
        let Some(run) = run else {
            ensure!(record.is_none(), WrongRecord, "a handler gets a record and no final result");
            return Ok(());
        };
        let run = self.runs.entry(run.into()).or_default();
        run.has_result |= run.record.is_some();
        let is_right = match record {
            Some(record) => !run.is_returned && run.record.as_deref() == Some(record),
            None => is_retry,
        };
        run.is_returned |= record.is_some();
        ensure!(is_right, WrongRecord, "a handler does not get its run's own record, once");
        Ok(())
    }

    fn log(&mut self, target: &str, fields: &str) -> Verdict {
        let leaks = CREDENTIALS.iter().any(|credential| fields.contains(credential));
        ensure!(!leaks, SecretLeaked, "a credential is logged to {target}");
        ensure!(!fields.contains('\n'), BadFraming, "a line that is logged to {target} is broken");
        if target == "samploop::record" {
            ensure!(!fields.contains("task "), SecretLeaked, "a prompt is logged with its record");
            let run = fields.split(' ').find_map(|field| field.strip_prefix("run="));
            let run = self.runs.entry(run.unwrap_or_default().into()).or_default();
            run.logged_records.push(fields.into());
        }
        Ok(())
    }
}

fn log_fields(record: &Record) -> String {
    let Record { run, principal, revision, transcript_sha256, policy_version, .. } = record;
    let reason = serde_json::to_string(&record.reason).unwrap_or_default();
    let counters = serde_json::to_string(&record.counters).unwrap_or_default();
    format!(
        "run={run} principal={principal:?} revision={revision} reason={reason} counters={counters} \
         transcript_sha256={transcript_sha256} policy_version={policy_version:?}"
    )
}
