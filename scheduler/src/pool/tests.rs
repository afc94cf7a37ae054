//! A pool against a provider, a journal and nodes that are played in virtual time.

use proptest::prelude::*;
use troc_model::units::Span;

use super::internal::POLICIES;
use super::*;

const OWNER: NodeId = NodeId([0; 32]);

fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn id(number: Number) -> NodeId {
    let mut bytes = [1; 32];
    bytes[..4].copy_from_slice(&number.to_le_bytes());
    NodeId(bytes)
}

fn settings(max: u32) -> Settings {
    Settings {
        max,
        startup: Span::secs(20),
        interval: Span::secs(20),
        timeout: Span::secs(10),
        ..Settings::default()
    }
}

/// The chance of each kind of fault.
#[derive(Clone, Copy, Default)]
struct Faults {
    /// The pool may crash before each action and each answer.
    crash: f64,
    journal: f64,
    start: f64,
    stop: f64,
    list: f64,
}

/// A rented machine. It never stops itself, as a real one may fail to.
struct Machine {
    started: Duration,
    drains: bool,
    idle_since: Duration,
}

/// A pool with its provider, its journal and its machines.
struct Cloud {
    pool: Pool,
    settings: Settings,
    rng: fastrand::Rng,
    faults: Faults,
    now: Duration,
    disk: Book,
    answers: Vec<(Duration, Event)>,
    machines: BTreeMap<Number, Machine>,
    load: Load,
    /// Whether waiting tasks keep machines from being idle.
    is_usable: bool,
    hides_machines: bool,
    billed: f64,
    starts: usize,
    lists: usize,
    interrupted: usize,
}

impl Cloud {
    fn new(settings: Settings, seed: u64) -> Self {
        settings.check().unwrap();
        Self {
            pool: Pool::new(Duration::ZERO, settings.clone(), Book::default()),
            settings,
            rng: fastrand::Rng::with_seed(seed),
            faults: Faults::default(),
            now: Duration::ZERO,
            disk: Book::default(),
            answers: Vec::new(),
            machines: BTreeMap::new(),
            load: Load::default(),
            is_usable: true,
            hides_machines: false,
            billed: 0.0,
            starts: 0,
            lists: 0,
            interrupted: 0,
        }
    }

    /// Makes this many tasks of ten minutes wait, as they have for ten minutes.
    fn set_waiting(&mut self, tasks: u64) {
        let seconds = 600.0 * tasks as f64;
        self.load.waiting = [(1, Waiting { tasks, waited_seconds: seconds, work_seconds: seconds })].into();
    }

    fn attempt(&mut self, chance: f64) -> Result<(), String> {
        if self.rng.f64() < chance { Err("no".into()) } else { Ok(()) }
    }

    fn crashes(&mut self) -> bool {
        let crashes = self.attempt(self.faults.crash).is_err();
        if crashes {
            self.pool = Pool::new(self.now, self.settings.clone(), self.disk.clone());
            self.answers.clear();
        }
        crashes
    }

    fn bill(&self, machine: &Machine) -> f64 {
        self.settings.price
            * (self.now - machine.started).div_duration_f64(self.settings.billing.0).ceil().max(1.0)
    }

    fn perform(&mut self, action: Action) -> Event {
        match action {
            Action::Measure => Event::Measured(vec![(OWNER, self.load.clone())]),
            Action::Record(book) => {
                let result = self.attempt(self.faults.journal);
                if result.is_ok() {
                    self.disk = book;
                }
                Event::Recorded(result)
            }
            Action::List => {
                self.lists += 1;
                let listed = self.machines.keys().copied().filter(|_| !self.hides_machines).collect();
                Event::Listed(self.attempt(self.faults.list).map(|()| listed))
            }
            Action::Start(number) => {
                assert!(self.disk.rentals.contains_key(&number), "it is requested before it is on disk");
                self.starts += 1;
                let result = self.attempt(self.faults.start);
                // A request that fails may have had its effect.
                if result.is_ok() || self.rng.bool() {
                    let machine = Machine { started: self.now, drains: false, idle_since: self.now };
                    assert!(self.machines.insert(number, machine).is_none());
                }
                Event::Started(number, result)
            }
            Action::Stop(number) => {
                let result = self.attempt(self.faults.stop);
                if let Some(machine) = result.as_ref().ok().and_then(|()| self.machines.remove(&number)) {
                    self.billed += self.bill(&machine);
                    self.interrupted += usize::from(self.load.suppliers.contains_key(&id(number)));
                }
                Event::Stopped(number, result)
            }
        }
    }

    fn run(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.now += secs(1);
            let now = self.now;
            let is_wanted = self.load.waiting.values().any(|waiting| waiting.tasks > 0);
            self.pool.handle(now, Event::Tick);
            for (&number, machine) in &mut self.machines {
                let is_busy = self.load.suppliers.contains_key(&id(number));
                if is_busy || is_wanted && self.is_usable {
                    machine.idle_since = now;
                }
                if now >= machine.started + self.settings.startup.0 {
                    let idle_for = now - machine.idle_since;
                    let is_drained = machine.drains && !is_busy;
                    let report = Report { idle_for, is_drained, ..Report::default() };
                    let orders = self.pool.report(now, number, id(number), report);
                    machine.drains = !matches!(orders, Orders::Stay { drain: false, .. });
                }
            }
            loop {
                if let Some(action) = self.pool.poll() {
                    if !self.crashes() {
                        let answer = (now + secs(self.rng.u64(0..2)), self.perform(action));
                        self.answers.push(answer);
                    }
                } else if let Some(place) = self.answers.iter().position(|(time, _)| *time <= now) {
                    let (_, event) = self.answers.remove(place);
                    if !self.crashes() {
                        self.pool.handle(now, event);
                    }
                } else {
                    break;
                }
            }
            assert!(self.machines.len() <= self.settings.max as usize);
        }
    }

    fn stages(&self) -> Vec<Stage> {
        self.pool.rentals().map(|(_, rental)| rental.stage).collect()
    }

    fn verdict(&self) -> &str {
        self.pool.finding().unwrap().1
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_crash_or_failure_leaks_a_node_or_exceeds_max(seed: u64, max in 1..6_u32, policy in 0..6_usize) {
        let billing = Span::secs(120);
        let mut cloud = Cloud::new(Settings { price: 1.0, billing, release: POLICIES[policy], ..settings(max) }, seed);
        cloud.set_waiting(100);
        cloud.run(5);
        prop_assert_eq!(cloud.starts, max as usize);
        let [crash, journal, start, stop, list] = [(); 5].map(|()| cloud.rng.f64() * 0.3);
        cloud.faults = Faults { crash, journal, start, stop, list };
        for _ in 0..10 {
            let tasks = *cloud.rng.choice(&[0, 1, 100]).unwrap();
            cloud.set_waiting(tasks);
            cloud.run(90);
        }
        cloud.faults = Faults::default();
        cloud.set_waiting(0);
        cloud.run(2400);
        prop_assert!(cloud.machines.is_empty() && cloud.disk.rentals.is_empty(), "{:?}", cloud.disk);
    }

    #[test]
    fn the_bill_stays_within_the_budget(seed: u64, billing in prop::sample::select(&[1, 7, 60, 300][..]), policy in 0..6_usize) {
        let price = 0.1 * billing as f64;
        let budget = 100.0;
        let settings = Settings { price, budget, billing: Span::secs(billing), release: POLICIES[policy], ..settings(4) };
        let mut cloud = Cloud::new(settings, seed);
        cloud.faults.crash = 0.01;
        // The tasks on every second node never end by themselves.
        cloud.load.suppliers = (1..40).step_by(2).map(|number| (id(number), Work::of(secs(1), secs(1)))).collect();
        for round in 0..16 {
            let tasks = if round < 6 && cloud.rng.bool() { 0 } else { 100 };
            cloud.set_waiting(tasks);
            cloud.run(100);
            prop_assert!(cloud.pool.cost() <= budget + 1e-6, "{}", cloud.pool.cost());
        }
        prop_assert!(cloud.machines.is_empty() && (budget / 2.0..budget + 1e-6).contains(&cloud.billed), "{}", cloud.billed);
    }
}

#[test]
fn each_policy_releases_its_own_node() {
    // Each node is given as the seconds of its hour that have passed, its tasks, and their seconds left.
    let nodes = [(1800, 3, 9), (1200, 1, 8), (600, 2, 2), (3600, 3, 9), (3585, 3, 3), (300, 3, 9)];
    for (release, expected) in POLICIES.into_iter().zip([6, 1, 2, 3, 4, 5]) {
        let settings = Settings { price: 1.0, release, ..settings(6) };
        let now = secs(100 * 3600);
        let mut book = Book::default();
        let mut load = Load::default();
        for ((into, tasks, left), number) in nodes.into_iter().zip(1..) {
            let requested = now - secs(u64::from(2 * (7 - number)) * 3600 + into);
            let rental = Rental { node: Some(id(number)), ..Rental::new(requested, Stage::Ready, &settings) };
            book.rentals.insert(number, rental);
            load.suppliers.insert(id(number), Work { tasks, ..Work::of(secs(1), secs(left)) });
        }
        let mut pool = Pool::new(now, settings, book);
        pool.handle(now, Event::Measured(vec![(OWNER, load)]));
        assert_eq!(pool.numbers_where(|rental| rental.stage == Stage::Draining), [expected], "{release}");
    }
}

#[test]
fn the_mean_delay_is_that_since_the_last_round_with_the_tasks_that_wait() {
    let mut monitor = Monitor::default();
    let mut delay = |finished, delay_seconds, waiting: &[(u32, u64, f64)]| {
        let entry =
            |&(width, tasks, waited_seconds)| (width, Waiting { tasks, waited_seconds, work_seconds: 0.0 });
        let served = Served { arrived: 0, finished, delay_seconds };
        let load = Load { served, waiting: waiting.iter().map(entry).collect(), ..Load::default() };
        monitor.analyse(vec![(OWNER, load)], 2).mean_delay
    };
    assert_eq!(delay(10, 900.0, &[]), secs(0));
    assert_eq!(delay(13, 906.0, &[(2, 1, 10.0), (3, 50, 5000.0)]), secs(4));
    assert_eq!(delay(13, 906.0, &[]), secs(0));
    assert_eq!(delay(1, 7.0, &[]), secs(7), "after a restart");
    assert!(delay(u64::MAX, f64::INFINITY, &[(0, 1, f64::NAN), (1, u64::MAX, -1.0)]) > secs(0));
}

#[test]
fn a_pool_rents_no_more_than_the_waiting_tasks_can_use_and_allows_for_starting_nodes() {
    let mut cloud = Cloud::new(Settings { slots: 4, startup: Span::secs(100), ..settings(50) }, 1);
    cloud.set_waiting(9);
    cloud.run(90);
    assert_eq!((cloud.starts, cloud.verdict()), (3, "waiting for the nodes that were requested"));
}

#[test]
fn a_busy_node_is_stopped_only_once_it_has_drained_and_can_be_recalled_until_then() {
    let mut cloud = Cloud::new(settings(1), 1);
    cloud.set_waiting(1);
    cloud.run(30);
    cloud.load.suppliers.insert(id(1), Work::of(secs(1), secs(1)));
    for (tasks, stage) in [(0, Stage::Draining), (1, Stage::Ready), (0, Stage::Draining)] {
        cloud.set_waiting(tasks);
        cloud.run(100);
        assert_eq!(cloud.stages(), [stage]);
    }
    cloud.load.suppliers.clear();
    cloud.run(10);
    assert_eq!((cloud.stages(), cloud.starts, cloud.interrupted), (vec![], 1, 0));
}

#[test]
fn balanced_keeps_idle_nodes_until_just_before_they_are_billed_again() {
    let mut cloud = Cloud::new(Settings { price: 2.5, min: 1, ..settings(4) }, 1);
    cloud.set_waiting(100);
    cloud.run(60);
    cloud.set_waiting(0);
    cloud.run(3500);
    assert_eq!(cloud.machines.len(), 4);
    cloud.run(100);
    assert_eq!((cloud.machines.len(), cloud.billed), (1, 7.5));
}

#[test]
fn a_failing_provider_is_asked_ever_more_seldom_and_shown() {
    for (faults, problem) in [
        (Faults { start: 1.0, ..Faults::default() }, "cannot start a node: no"),
        (Faults { list: 1.0, ..Faults::default() }, "cannot list the nodes: no"),
        (Faults { journal: 1.0, ..Faults::default() }, "no node is requested unless it is on disk: no"),
    ] {
        let mut cloud = Cloud::new(settings(10), 1);
        cloud.faults = faults;
        cloud.set_waiting(100);
        cloud.run(7200);
        assert!(cloud.starts <= 20 && cloud.lists < 100, "{problem}: {} {}", cloud.starts, cloud.lists);
        assert_eq!(cloud.pool.problems().next().unwrap().0, problem);
        cloud.faults = Faults::default();
        cloud.run(2000);
        assert_eq!((cloud.stages(), cloud.pool.problems().count()), (vec![Stage::Ready; 10], 0), "{problem}");
    }
}

#[test]
fn a_list_that_lacks_running_nodes_is_not_believed() {
    let mut cloud = Cloud::new(settings(3), 1);
    cloud.set_waiting(100);
    cloud.run(30);
    cloud.hides_machines = true;
    cloud.run(600);
    assert_eq!((cloud.stages(), cloud.starts), (vec![Stage::Ready; 3], 3));
    assert!(cloud.pool.problems().next().unwrap().0.contains("lacks a node"));
}

#[test]
fn a_node_that_dies_is_replaced_and_one_that_nobody_rented_is_stopped() {
    let mut cloud = Cloud::new(settings(2), 1);
    cloud.machines.insert(7, Machine { started: secs(0), drains: false, idle_since: secs(0) });
    cloud.set_waiting(100);
    cloud.run(100);
    assert_eq!(Vec::from_iter(cloud.machines.keys().copied()), [8, 9]);
    cloud.machines.remove(&8);
    cloud.run(200);
    assert_eq!(Vec::from_iter(cloud.machines.keys().copied()), [9, 10]);
    assert_eq!(cloud.pool.report(cloud.now, 9, id(3), Report::default()), Orders::Leave);
}

#[test]
fn tasks_that_no_rented_node_gets_do_not_keep_the_pool_full() {
    let mut cloud = Cloud::new(settings(1), 1);
    cloud.is_usable = false;
    cloud.set_waiting(100);
    cloud.run(7200);
    assert!(cloud.machines.is_empty() && cloud.starts <= 6, "{}", cloud.starts);
    cloud.load.served.arrived += 1;
    cloud.run(25);
    assert_eq!(cloud.machines.len(), 1);
}
