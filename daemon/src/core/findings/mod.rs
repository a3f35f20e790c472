//! Shutdown faults. Each rule is a pure function of what is known about one pod: to add one,
//! write it and list it in [`RULES`].

mod consul;
mod hooks;
mod kills;
mod limiter;
mod setup;
mod sidecars;

use std::sync::Arc;

pub use self::limiter::Limiter;
use super::{
    Action, ContainerRef,
    context::{Context, notice},
    exits::Death,
    run::Run,
    shutdown::{self, Stopping},
    tracked::{Member, Tracked},
    wording::fit,
};
use crate::model::{ContainerId, FindingNote, Kind, Mode, Reason, Role, Sample};

const RULES: &[fn(&View) -> Vec<Finding>] = &[
    setup::invalid_annotation,
    setup::sidecar_missing,
    hooks::pre_stop_unreachable,
    hooks::pre_stop_overran,
    kills::sigterm_ignored,
    kills::killed_at_deadline,
    kills::oom_killed,
    sidecars::exited_on_sigterm,
    sidecars::failed,
    sidecars::exited_early,
    sidecars::lingering,
    sidecars::holds_job,
    consul::stale_registration,
];

/// What a rule may look at.
struct View<'a> {
    tracked: &'a Tracked,
    cx: &'a Context<'a>,
    stopping: Option<Stopping>,
}

/// A container's exit that is being accounted for in this step.
struct NewExit<'a> {
    member: &'a Member,
    role: Role,
    run: &'a Run,
    death: Death,
}

impl View<'_> {
    fn new_exits(&self) -> impl Iterator<Item = NewExit<'_>> {
        let members = self.tracked.members.iter().zip(&self.cx.roles.labels);
        members
            .filter(|(member, _)| member.spec.kind != Kind::Ephemeral)
            .flat_map(move |(member, &role)| {
                member
                    .runs
                    .iter()
                    .filter(|run| !run.accounted)
                    .filter_map(move |run| {
                        let death = Death::of(run, self.tracked, self.cx)
                            .filter(|d| d.settled && d.fresh)?;
                        Some(NewExit {
                            member,
                            role,
                            run,
                            death,
                        })
                    })
            })
    }

    fn with_role(&self, role: Role) -> impl Iterator<Item = &Member> + Clone {
        self.cx.roles.with_label(self.tracked, role)
    }
}

struct Finding {
    key: Key,
    container: Option<ContainerRef>,
    note: String,
}

/// A pod gets each finding once for each run that it is about.
#[derive(Clone, PartialEq)]
struct Key {
    reason: Reason,
    /// The `container` label.
    subject: Arc<str>,
    run: Option<ContainerId>,
}

impl Finding {
    /// About the whole pod, or about a container that it lacks.
    fn about_pod(reason: Reason, subject: &str, what: &str, fix: &str) -> Self {
        let key = Key {
            reason,
            subject: subject.into(),
            run: None,
        };
        let fix = fix.trim_end().trim_end_matches('.');
        Self {
            key,
            container: None,
            note: format!("{what}. Fix: {fix}."),
        }
    }

    /// About a container, or one run of it. The catalog's own fix is preferred to `fix`.
    fn about(reason: Reason, member: &Member, run: Option<&Run>, what: &str, fix: &str) -> Self {
        let fix = member
            .catalog
            .as_ref()
            .and_then(|sidecar| sidecar.fix(reason))
            .unwrap_or(fix);
        Self::with_fix(reason, member, run, what, fix)
    }

    /// As [`Self::about`], where the catalog's fix does not apply.
    fn with_fix(reason: Reason, member: &Member, run: Option<&Run>, what: &str, fix: &str) -> Self {
        let mut finding = Self::about_pod(reason, &member.spec.name, what, fix);
        finding.key.run = run.map(|run| run.id.clone());
        Self {
            container: Some(member.reference()),
            ..finding
        }
    }
}

/// The findings that a pod has had.
#[derive(Default)]
pub struct Raised {
    keys: Vec<Key>,
    notes: Vec<FindingNote>,
}

impl Raised {
    /// The latest for each reason and container.
    pub fn notes(&self) -> &[FindingNote] {
        &self.notes
    }

    /// Records a finding, unless the pod has had it.
    fn add(&mut self, finding: &Finding) -> bool {
        let Key {
            reason, subject, ..
        } = &finding.key;
        if self.keys.contains(&finding.key) {
            return false;
        }
        let earlier = self
            .keys
            .iter()
            .position(|key| (&key.reason, &key.subject) == (reason, subject));
        if let Some(index) = earlier {
            self.keys.remove(index);
            self.notes.remove(index);
        }
        let container = (!subject.is_empty()).then(|| subject.to_string());
        self.keys.push(finding.key.clone());
        self.notes.push(FindingNote {
            reason: *reason,
            container,
            warning: Some(reason.is_warning()),
            note: fit(&finding.note),
        });
        true
    }
}

/// Runs every rule. It must come before the exits of this step are marked as accounted for.
pub fn diagnose(tracked: &mut Tracked, cx: &Context, limiter: &mut Limiter, out: &mut Vec<Action>) {
    if cx.mode == Mode::Ignore {
        return;
    }
    let view = View {
        tracked,
        cx,
        stopping: shutdown::stopping(tracked, cx),
    };
    let findings: Vec<_> = RULES.iter().flat_map(|rule| rule(&view)).collect();
    for finding in findings {
        if !tracked.raised.add(&finding) {
            continue;
        }
        let Key {
            reason, subject, ..
        } = finding.key;
        if limiter.admits(&tracked.pod, &subject, reason, cx.now) {
            out.push(Action::Publish(notice(
                tracked,
                reason,
                finding.container,
                finding.note,
            )));
        }
        let workload = tracked.pod.workload();
        out.push(Action::Count(Sample::Finding {
            workload,
            container: subject,
            reason,
        }));
    }
}
