//! Whether a person's signature would add anything to a hold, in whose name, and if not, why.

use super::{Approvers, Call, Hold, Progress, Signature};

/// A signature that would count.
pub struct Offer {
    /// In the signer's own name, or under one of their delegations.
    pub signature: Signature,
    /// The roles by which it would.
    pub roles: Vec<String>,
    pub stage: Option<usize>,
    /// How many requirements that are not yet met it would count toward.
    pub helps: usize,
}

/// Why a person's signature would not count. The text is for that person.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum CannotSign {
    #[error("You own this agent, so someone else must decide its calls.")]
    Owner,
    #[error("{0} owns this agent, so nobody may decide its calls for them.")]
    ForOwner(String),
    #[error("This call was made with your own sign-in, so someone else must decide it.")]
    Asker,
    #[error("This call was made with the sign-in of {0}, so nobody may decide it for them.")]
    ForAsker(String),
    #[error("None of your roles may decide this call, at this amount.")]
    NoRole,
    #[error("You have signed. It now waits for someone else: {0}.")]
    HasSigned(String),
    #[error(
        "{signed} has signed, and a person counts once, whoever signs for them. It waits for {waits_for}."
    )]
    IsCounted { signed: String, waits_for: String },
    #[error("It is not your turn: it waits for {0}.")]
    NotTheirTurn(String),
    #[error("This call needs your passkey. Approve it in the console.")]
    NeedsPasskey,
}

impl Call {
    /// The ways in which this person has a say in the call at some stage: in their own name first, then for each giver.
    /// Any of them lets the person see it and reject it.
    pub fn standings(
        &self,
        own: &Signature,
        approvers: Approvers<'_>,
    ) -> Result<Vec<Signature>, CannotSign> {
        if self.is_owned_by(&own.person, approvers.files) {
            return Err(CannotSign::Owner);
        }
        let roles = self.hold.as_ref().map(Hold::roles).unwrap_or_default();
        let mut standings = vec![own.clone()];
        standings.extend(
            approvers
                .given_to(&own.person)
                .map(|given| own.under(given)),
        );
        standings.retain(|standing| roles.iter().any(|role| approvers.has_role(standing, role)));
        if !standings.is_empty() && self.was_asked_by(&own.person, approvers.files) {
            return Err(CannotSign::Asker);
        }

        let first_giver = standings.iter().find_map(|one| one.on_behalf_of.clone());
        standings.retain(|standing| !self.is_barred(standing, approvers.files));
        if standings.is_empty() {
            return Err(match first_giver {
                Some(giver) if self.was_asked_by(&giver, approvers.files) => {
                    CannotSign::ForAsker(giver)
                }
                Some(giver) => CannotSign::ForOwner(giver),
                None => CannotSign::NoRole,
            });
        }
        Ok(standings)
    }

    /// The best that this person can give now. `own` is their signature in their own name.
    pub fn offer(&self, own: &Signature, approvers: Approvers<'_>) -> Result<Offer, CannotSign> {
        let mut standings = self.standings(own, approvers)?;
        let progress = self.progress(approvers);
        let counted = || progress.iter().flat_map(|one| &one.signatures);
        // One human signs in one name. They sign again only for a stage of another rule, or to add a passkey.
        let earlier = counted().find(|given| given.is_by_signer_of(own));
        if let Some(earlier) = earlier {
            standings.retain(|standing| standing.delegation == earlier.delegation);
        }
        if let Some(offer) = self.best_offer(&standings, &progress, approvers) {
            return Ok(offer);
        }

        let waits_for = waits_for(&progress);
        if earlier.is_some() {
            return Err(CannotSign::HasSigned(waits_for));
        }
        for standing in &mut standings {
            standing.passkey = true;
        }
        if self.best_offer(&standings, &progress, approvers).is_some() {
            return Err(CannotSign::NeedsPasskey);
        }
        let is_twin =
            |given: &&&Signature| standings.iter().any(|one| one.shares_someone_with(given));
        match counted().find(is_twin) {
            Some(twin) => Err(CannotSign::IsCounted {
                signed: twin.signer(),
                waits_for,
            }),
            None => Err(CannotSign::NotTheirTurn(waits_for)),
        }
    }

    /// Of two that help as much, the earlier wins.
    fn best_offer(
        &self,
        standings: &[Signature],
        before: &[Progress<'_>],
        approvers: Approvers<'_>,
    ) -> Option<Offer> {
        let offers = standings
            .iter()
            .filter_map(|one| self.try_out(one, before, approvers));
        offers.rev().max_by_key(|offer| offer.helps)
    }

    /// Counts again with this signature added.
    fn try_out(
        &self,
        signature: &Signature,
        before: &[Progress<'_>],
        approvers: Approvers<'_>,
    ) -> Option<Offer> {
        let hold = self.hold.as_ref()?;
        let mut signatures = hold.signatures.clone();
        signatures.push(signature.clone());
        let mut offer = Offer {
            signature: signature.clone(),
            roles: Vec::new(),
            stage: None,
            helps: 0,
        };
        for (after, before) in self
            .tally(&hold.requirements, &signatures, approvers)
            .iter()
            .zip(before)
        {
            if after.signatures.len() == before.signatures.len() {
                continue;
            }
            for role in after.roles_at(signature.time) {
                if approvers.has_role(signature, role) && !offer.roles.contains(role) {
                    offer.roles.push(role.clone());
                }
            }
            offer.stage = offer.stage.or(after.requirement.stage);
            offer.helps += usize::from(before.is_open());
        }
        if offer.roles.is_empty() {
            None
        } else {
            Some(offer)
        }
    }
}

/// Whose turn it is, as in "one person from finance".
pub fn waits_for(progress: &[Progress<'_>]) -> String {
    let mut needed = Vec::new();
    for open in progress.iter().filter(|one| one.is_open()) {
        let words = open.requirement.in_words();
        if !needed.contains(&words) {
            needed.push(words);
        }
    }
    if needed.is_empty() {
        return "nobody else".into();
    }
    needed.join(", and ")
}
