//! Every event that the audit log records.

use crate::domain::call::CallEvent;

#[derive(Clone, Copy, Debug)]
pub enum AuditEvent {
    Call(CallEvent),
    /// A request that was turned away without becoming a call.
    CallRefused,
    AuditPruned,
    ConfigChanged,
    CustomerErased,
    CustomerExported,
    DelegationStarted,
    DelegationEnded,
    FreezeStarted,
    FreezeEnded,
    KeyAdded,
    KeyRotated,
    SigningKeyRotated,
    NotifyAbandoned,
    PasskeyInvited,
    PasskeyEnrolled,
    PasskeyRemoved,
    PolicyLoaded,
    PolicyRefused,
    ReconcileAcknowledged,
    ReconcileFinished,
    SecretSet,
    SecretRemoved,
    SessionStarted,
    SlackLinked,
    SlackUnlinked,
    StoreRestored,
    UpstreamPaused,
    UpstreamResumed,
}

impl AuditEvent {
    /// The name in a record's `event`. Exports and metrics have these, so they never change.
    pub fn name(self) -> String {
        let name = match self {
            Self::Call(event) => return ["call.", event.name()].concat(),
            Self::CallRefused => "call.refused",
            Self::AuditPruned => "audit.pruned",
            Self::ConfigChanged => "config.changed",
            Self::CustomerErased => "customer.erased",
            Self::CustomerExported => "customer.exported",
            Self::DelegationStarted => "delegation.started",
            Self::DelegationEnded => "delegation.ended",
            Self::FreezeStarted => "freeze.started",
            Self::FreezeEnded => "freeze.ended",
            Self::KeyAdded => "key.added",
            Self::KeyRotated => "key.rotated",
            Self::SigningKeyRotated => "key.signing_rotated",
            Self::NotifyAbandoned => "notify.abandoned",
            Self::PasskeyInvited => "passkey.invited",
            Self::PasskeyEnrolled => "passkey.enrolled",
            Self::PasskeyRemoved => "passkey.removed",
            Self::PolicyLoaded => "policy.loaded",
            Self::PolicyRefused => "policy.refused",
            Self::ReconcileAcknowledged => "reconcile.acknowledged",
            Self::ReconcileFinished => "reconcile.finished",
            Self::SecretSet => "secret.set",
            Self::SecretRemoved => "secret.removed",
            Self::SessionStarted => "session.started",
            Self::SlackLinked => "slack.linked",
            Self::SlackUnlinked => "slack.unlinked",
            Self::StoreRestored => "store.restored",
            Self::UpstreamPaused => "upstream.paused",
            Self::UpstreamResumed => "upstream.resumed",
        };
        name.into()
    }
}
