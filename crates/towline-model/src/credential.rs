//! What is derived from a node's attach secret, and the form in which a tower keeps any credential.

use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

/// Starts an agent's token.
pub const AGENT_PREFIX: &str = "twa_";
/// How long a ticket is good for.
pub const TICKET_SECONDS: u64 = 60;

/// All that is stored of a credential.
pub fn hash(credential: &str) -> String {
    hex::encode(Sha256::digest(credential))
}

/// An id that no other has: `prefix`, and 16 hex digits.
pub fn new_id(prefix: &str) -> String {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    format!("{prefix}{:016x}", high ^ low)
}

fn sign(secret: &str, message: &str) -> Hmac<Sha256> {
    // Hashed to the one length for which making a key cannot fail.
    let mut key = [0; 64];
    key[..32].copy_from_slice(&Sha256::digest(secret));
    Hmac::<Sha256>::new(&key.into()).chain_update(message)
}

/// Good only for the MCP tools of `session`.
pub fn agent_token(secret: &str, session: &str) -> String {
    let signature = sign(secret, &format!("agent {session}")).finalize().into_bytes();
    format!("{AGENT_PREFIX}{}", hex::encode(signature))
}

/// Makes and checks tickets for one link. A ticket dies with the link, so a node that has been
/// restarted need not remember which were used.
#[derive(Clone)]
pub struct Tickets {
    /// The node's attach secret.
    pub secret: String,
    /// The link's id.
    pub link: String,
}

impl Tickets {
    fn signature(&self, session: &str, stub: &str) -> Hmac<Sha256> {
        sign(&self.secret, &format!("attach {} {session} {stub}", self.link))
    }

    /// A ticket to `session`. `age` is the link's, in seconds, since the two ends' clocks may differ.
    pub fn issue(&self, session: &str, holder: &str, age: u64) -> String {
        let stub = new_id(&format!("{}.{holder}.", age + TICKET_SECONDS));
        format!("{stub}.{}", hex::encode(self.signature(session, &stub).finalize().into_bytes()))
    }

    /// Whom `ticket` says that it was issued to.
    pub fn holder(ticket: &str) -> Option<&str> {
        ticket.split('.').nth(1)
    }

    /// The link's age at which `ticket` expires, if it is one to `session` and has not.
    pub fn check(&self, ticket: &str, session: &str, age: u64) -> Option<u64> {
        let (stub, signature) = ticket.rsplit_once('.')?;
        // Otherwise a used ticket could pass for another by its case.
        let signature =
            hex::decode(signature).ok().filter(|bytes| hex::encode(bytes) == signature)?;
        self.signature(session, stub).verify_slice(&signature).ok()?;
        stub.split_once('.')?.0.parse().ok().filter(|expiry| age < *expiry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_is_for_one_secret_link_session_and_minute() {
        let tickets =
            |secret: &str, link: &str| Tickets { secret: secret.into(), link: link.into() };
        let ticket = tickets("s", "l").issue("a", "me", 100);
        assert_eq!(Tickets::holder(&ticket), Some("me"));
        assert_eq!(tickets("s", "l").check(&ticket.replace("me", "you"), "a", 100), None);
        assert_eq!(tickets("s", "l").check(&ticket, "a", 159), Some(160));
        assert_eq!(tickets("s", "l").check(&ticket, "a", 160), None);
        assert_eq!(tickets("s", "l").check(&ticket, "b", 100), None);
        assert_eq!(tickets("s", "m").check(&ticket, "a", 100), None);
        assert_eq!(tickets("t", "l").check(&ticket, "a", 100), None);
        assert_eq!(tickets("s", "l").check(&ticket.to_uppercase(), "a", 100), None);
        assert_eq!(tickets("s", "l").check(&ticket.replacen("160", "999", 1), "a", 100), None);
    }
}
