//! Data managers still say to each other exactly what version 0.1.0 did.

use serde_json::json;
use troc_hostile::golden::Golden;
use troc_model::{GridId, JobId, Scope, SiteId};

use super::*;
use crate::Prefer;
use crate::access::provider_key;
use crate::crowd::{Direction, Route, Way};
use crate::ftp::Login;
use crate::swarm::{Description, Invitation};

const BLOB: BlobRef = BlobRef { digest: Digest([0xb1; 32]), size: 70_000 };
const NODE: NodeId = NodeId([0x41; 32]);
const GRID: GridId = GridId([0x61; 32]);

fn share() -> ShareId {
    ShareId::of(&JobId([1, 2, 3, 4, 5, 6]))
}

fn metainfo() -> Metainfo {
    serde_json::from_value(json!({ "salt": Digest([0x5a; 32]), "hashes": "twenty bytes of hash" })).unwrap()
}

fn check_requests(golden: &mut Golden) {
    let claims = [
        ("site", Claim::Site),
        ("grid", Claim::Grid(GRID)),
        ("share", Claim::Share { origin: NODE, id: share() }),
    ];
    for (name, claim) in claims {
        golden.check(&format!("stat-for-{name}"), &Request::Stat { digest: BLOB.digest, claim });
    }
    golden.check("vouch", &Request::Vouch { share: share(), blob: BLOB, node: NODE });

    let join = |prefer| {
        let wishes = Wishes { prefer, relay: true, can_torrent: false };
        Ask::Join { wishes, received: 300, holders: vec![NODE] }
    };
    let asks = [
        ("join-fastest", join(Prefer::Fastest)),
        ("join-ftp", join(Prefer::Ftp)),
        ("join-bittorrent", join(Prefer::Bittorrent)),
        ("login", Ask::Login),
        ("read", Ask::Read { offset: 65_536 }),
        ("metainfo", Ask::Metainfo),
        ("seed", Ask::Seed(metainfo())),
        ("prefetch", Ask::Prefetch),
    ];
    for (name, ask) in asks {
        golden.check(name, &Request::About { blob: BLOB, claim: Claim::Site, ask });
    }
}

fn check_replies(golden: &mut Golden) {
    let login =
        json!({ "port": 7401, "user": "name", "password": "word", "certificate": Digest([0xce; 32]) });
    let login: Login = serde_json::from_value(login).unwrap();
    golden.check("reply-pending", &Reply::<()>::Pending);
    golden.check("reply-refused", &Reply::<()>::Ready(Err("a reason".into())));
    golden.check("reply-done", &Reply::Ready(Ok(())));
    golden.check("reply-stat", &Reply::Ready(Ok(Stat { size: 70_000, owned: true })));
    golden.check("reply-provider-key", &Reply::Ready(Ok(Some(BLOB.digest))));
    golden.check("reply-login", &Reply::Ready(Ok(Some(login))));
    golden.check("reply-no-login", &Reply::<Option<Login>>::Ready(Ok(None)));
    golden.check("reply-metainfo", &Reply::Ready(Ok(metainfo())));
    golden.check("reply-port", &Reply::Ready(Ok(7419_u16)));
}

fn check_tracking(golden: &mut Golden) {
    golden.check("update-received", &Update::Received(70_000));
    golden.check("update-failed", &Update::Failed(3));
    golden.check("update-corrupt", &Update::Corrupt);
    golden.check("update-done", &Update::Done);
    golden.check("direction-continue", &Direction::Continue);
    golden.check("direction-no-source", &Direction::NoSource);
    for (name, way) in [("ftp", Way::Ftp), ("torrent", Way::Torrent), ("stream", Way::Stream)] {
        let route = Route { serial: 3, sources: vec![NODE], way };
        golden.check(&format!("direction-take-{name}"), &Direction::Take(route));
    }
}

fn check_keys(golden: &mut Golden) {
    golden.check("share-id", &share());
    let scopes =
        [("site", Scope::Site), ("grid", Scope::Grid(GRID)), ("jobs", Scope::Jobs(SiteId([0x51; 32])))];
    for (name, scope) in scopes {
        golden.check(&format!("provider-key-{name}"), &provider_key(BLOB.digest, scope, Digest([0x5e; 32])));
    }
}

async fn check_framing(golden: &mut Golden) {
    let (near, mut far) = tokio::io::duplex(1024);
    let mut wire = Wire::new(Box::new(near), Duration::from_secs(90));
    wire.send(&Update::Received(70_000)).await.unwrap();
    wire.send(&Update::Done).await.unwrap();
    wire.close().await.unwrap();
    let mut sent = Vec::new();
    far.read_to_end(&mut sent).await.unwrap();
    golden.check_bytes("two-frames", &sent);

    let mut wire = Wire::new(Box::new(io::Cursor::new(sent)), Duration::from_secs(90));
    assert!(matches!(wire.receive().await.unwrap(), Update::Received(70_000)));
    assert!(matches!(wire.receive().await.unwrap(), Update::Done));
}

#[tokio::test]
async fn messages_and_keys_are_those_of_the_first_release() {
    let mut golden = Golden::open("tests/golden/wire.txt");
    check_requests(&mut golden);
    check_replies(&mut golden);
    check_tracking(&mut golden);
    check_keys(&mut golden);
    check_framing(&mut golden).await;
}

#[test]
fn the_messages_of_swarms_are_those_of_the_release_that_added_them() {
    let mut golden = Golden::open("tests/golden/swarm-wire.txt");
    let wishes = Wishes { prefer: Prefer::Fastest, relay: true, can_torrent: false };
    let swarm_wish = SwarmWish { has_scattered_pieces: true, has_company: false };
    let asks = [
        ("join-or-swarm", Ask::JoinOrSwarm { wishes, swarm_wish, received: 300, holders: vec![NODE] }),
        ("read-blocks", Ask::ReadBlocks { offset: 65_536 }),
    ];
    for (name, ask) in asks {
        golden.check(name, &Request::About { blob: BLOB, claim: Claim::Site, ask });
    }
    let ticket: Ticket = serde_json::from_value(json!(vec![0x71; 20])).unwrap();
    golden.check("link", &Request::Link);
    golden.check("lane", &Request::Lane { ticket, is_paced: true });
    let invitation =
        json!({ "door": (7419, Digest([0xce; 32])), "for_messages": ticket, "for_pieces": ticket });
    golden.check("invitation", &serde_json::from_value::<Invitation>(invitation).unwrap());
    let description = json!({ "key": Digest([0x5a; 32]), "hashes": "thirty-two bytes of a piece hash" });
    golden.check("description", &serde_json::from_value::<Description>(description).unwrap());
    golden.check("update-entered-swarm", &Update::EnteredSwarm);
    for (name, distance) in [("near", Some(Distance::Near)), ("far", Some(Distance::Far)), ("lost", None)] {
        golden.check(&format!("update-neighbour-{name}"), &Update::Neighbour(NODE, distance));
    }
    golden.check("direction-enter-swarm", &Direction::EnterSwarm);
    golden.check("direction-meet", &Direction::Meet(NODE));
    golden.check("direction-part", &Direction::Part(NODE));
}
