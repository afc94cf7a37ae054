//! Ed25519 keys, of nodes and of sites.

use libp2p::PeerId;
use libp2p::identity::{self, ed25519};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use troc_model::{Digest, NodeId};

/// A secret key. It serializes as hex.
#[derive(Clone)]
pub struct Key(ed25519::Keypair);

impl Key {
    /// Makes a new key.
    pub fn generate() -> Self {
        Self(ed25519::Keypair::generate())
    }

    /// The id of the node that has this key.
    pub fn node_id(&self) -> NodeId {
        NodeId(self.public())
    }

    pub(crate) fn public(&self) -> [u8; 32] {
        self.0.public().to_bytes()
    }

    pub(crate) fn sign(&self, message: &[u8]) -> Vec<u8> {
        self.0.sign(message)
    }

    /// A value that only this key's holder can compute for a message.
    pub(crate) fn authenticate(&self, message: &[u8]) -> [u8; 32] {
        self.to_libp2p().derive_secret(message).expect("Ed25519 keys can derive secrets")
    }

    pub(crate) fn to_libp2p(&self) -> identity::Keypair {
        self.0.clone().into()
    }
}

impl Serialize for Key {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&data_encoding::HEXLOWER.encode(self.0.secret().as_ref()))
    }
}

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = data_encoding::HEXLOWER.decode(String::deserialize(deserializer)?.as_bytes()).ok();
        let secret = bytes.and_then(|bytes| ed25519::SecretKey::try_from_bytes(bytes).ok());
        secret
            .map(|secret| Self(secret.into()))
            .ok_or_else(|| de::Error::custom("a key is 64 hexadecimal digits"))
    }
}

/// 32 bytes that nobody can guess.
pub(crate) fn random_secret() -> Digest {
    Digest(Key::generate().authenticate(b"troc secret"))
}

pub(crate) fn verify(public: &[u8; 32], message: &[u8], signature: &[u8]) -> bool {
    ed25519::PublicKey::try_from_bytes(public).is_ok_and(|key| key.verify(message, signature))
}

/// A node's id in libp2p's form. Gives `None` if the id's 32 bytes are not a valid public key.
pub(crate) fn peer_id(node: NodeId) -> Option<PeerId> {
    let key = ed25519::PublicKey::try_from_bytes(&node.0).ok()?;
    Some(identity::PublicKey::from(key).to_peer_id())
}

/// The node that has a libp2p id. The id of an Ed25519 key holds the key itself. A peer with another kind of
/// key is no troc node, and gives `None`.
pub(crate) fn node_id(peer: PeerId) -> Option<NodeId> {
    let key = identity::PublicKey::try_decode_protobuf(peer.as_ref().digest()).ok()?;
    Some(NodeId(key.try_into_ed25519().ok()?.to_bytes()))
}
