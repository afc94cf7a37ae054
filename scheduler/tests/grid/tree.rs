//! A site's tree while nodes come and go. The tests that corrupt a tree's own records are inside the crate.

use troc_scheduler::internal::{Event, TICK};

use crate::world::World;

fn master(world: &World) -> usize {
    let role = world.roles().into_iter().find(|role| role.parent.is_none()).unwrap();
    world.host_of(role.id)
}

fn depth(world: &World) -> usize {
    let parents = world.parents();
    let ancestors = |role| std::iter::successors(parents[role], |role| parents[role]).count();
    parents.keys().map(ancestors).max().unwrap()
}

#[test]
fn the_depth_stays_logarithmic_while_nodes_come_and_go() {
    const NODES: usize = 150;
    let mut world = World::of_one_site(1, NODES, 4);
    world.settle_tree(20, "at first");
    for round in 0..12 {
        let master = master(&world);
        for node in world.shuffled_site_nodes().into_iter().take(50).chain([master]) {
            world.kill(node);
        }
        world.settle_tree(15, &format!("after loss {round}"));
        for _ in world.site_nodes().len()..NODES {
            world.join_site(4);
        }
        world.settle_tree(15, &format!("after growth {round}"));
        assert!(depth(&world) <= 3 * NODES.ilog2() as usize / 2, "round {round}: {}", depth(&world));
    }
}

#[test]
fn a_split_site_has_a_tree_on_each_side_and_then_one_again() {
    for seed in 0..20 {
        let mut world = World::of_one_site(seed, 32, 4);
        world.settle_tree(15, "at first");
        world.apart = world.shuffled_site_nodes().into_iter().take(1 + seed as usize % 16).collect();
        world.settle_tree(15, &format!("seed {seed}, split"));
        world.run_for(TICK * 100);
        world.apart.clear();
        world.settle_tree(15, &format!("seed {seed}, mended"));
    }
}

#[test]
fn a_node_that_stops_in_good_order_orphans_nobody() {
    let mut world = World::of_one_site(3, 40, 4);
    world.settle_tree(15, "at first");
    for round in 0..8 {
        let agent = world.roles().into_iter().find(|role| !role.id.is_worker() && role.parent.is_some());
        let node = if round % 2 == 0 { master(&world) } else { world.host_of(agent.unwrap().id) };
        world.handle(node, Event::Stopping);
        world.kill(node);
        world.run_for(TICK / 10);
        let parents = world.parents();
        assert!(parents.values().flatten().all(|parent| parents.contains_key(parent)), "round {round}");
        assert_eq!(parents.values().filter(|parent| parent.is_none()).count(), 1);
        world.settle_tree(4, "afterwards");
    }
}
