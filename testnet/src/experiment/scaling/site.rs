//! A site of one-slot nodes that serve one queue, oldest request first, and a provider that never fails.
//! What is rented and released is the real pool's decision.

use std::collections::VecDeque;
use std::time::Duration;

use troc_model::NodeId;
use troc_model::units::Span;
use troc_scheduler::pool::{
    Action, Book, Event, Load, Number, Orders, Pool, Release, Report, Served, Settings, Stage, Waiting, Work,
};

use super::day::{MINUTES, Request};

const OWN_NODES: usize = 2;
const OWNER: NodeId = NodeId([0; 32]);
/// All in seconds.
const STARTUP: u64 = 600;
const INTERVAL: u64 = 600;
const HOUR: u64 = 3600;
const AGREED_DELAY: f64 = 1.0;
/// How often the pool gets a tick, and hears from a node that joins or drains.
const STEP: u64 = 5;
const REPORT_TIME: u64 = 60;
pub(super) const SAMPLE_TIME: u64 = 300;

/// What becomes of the request that a released node is running.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    /// It starts again elsewhere, and the node stops at once.
    Interruption,
    Draining,
}

impl Ending {
    pub(super) const ALL: [Self; 2] = [Self::Interruption, Self::Draining];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Interruption => "interruption",
            Self::Draining => "draining",
        }
    }
}

/// What a day came to. Times are in seconds, and costs in hours of one node.
#[derive(Default)]
pub(super) struct Day {
    pub(super) delay: f64,
    pub(super) deviation: f64,
    pub(super) late_share: f64,
    pub(super) interrupted: u64,
    /// The run time of the requests ÷ the time for which nodes were ready.
    pub(super) utilisation: f64,
    pub(super) rented: u64,
    /// The site's own nodes included.
    pub(super) peak: usize,
    pub(super) rent: f64,
    pub(super) penalty: f64,
    /// The nodes that were ready, every `SAMPLE_TIME`.
    pub(super) sizes: Vec<usize>,
}

impl Day {
    pub(super) fn cost(&self) -> f64 {
        self.rent + self.penalty
    }
}

struct Node {
    /// 0 for one of the site's own.
    number: Number,
    ready: f64,
    /// When its last request ends.
    free: f64,
    running: Option<Request>,
    drains: bool,
}

/// Sums over the requests that have finished.
#[derive(Default)]
struct Totals {
    served: Served,
    squares: f64,
    late: u64,
    excess: f64,
    work: f64,
}

impl Totals {
    fn finish(&mut self, node: &mut Node) {
        let Some(Request { arrival, time }) = node.running.take() else { return };
        let delay = (node.free - arrival - time).max(0.0);
        self.served.finished += 1;
        self.served.delay_seconds += delay;
        self.squares += delay * delay;
        self.late += u64::from(delay > AGREED_DELAY);
        self.excess += (delay - AGREED_DELAY).max(0.0);
        self.work += time;
    }
}

pub(super) struct Site<'a> {
    pool: Pool,
    ending: Ending,
    now: u64,
    /// Those that have not started yet.
    coming: &'a [Request],
    interrupted: VecDeque<Request>,
    nodes: Vec<Node>,
    totals: Totals,
    started: u64,
    day: Day,
}

fn id(number: Number) -> NodeId {
    NodeId(std::array::from_fn(|place| number.to_le_bytes()[place % 4]))
}

impl<'a> Site<'a> {
    pub(super) fn new(requests: &'a [Request], policy: Release, ending: Ending) -> Self {
        let mut settings = Settings::default();
        (settings.max, settings.release, settings.price, settings.billing) =
            (100, policy, 1.0, Span::secs(HOUR));
        (settings.startup, settings.interval) = (Span::secs(STARTUP), Span::secs(INTERVAL));
        (settings.rent_above, settings.release_below) = (Span::secs(1), Span(Duration::from_millis(200)));
        let own = |_| Node { number: 0, ready: 0.0, free: 0.0, running: None, drains: false };
        Self {
            pool: Pool::new(Duration::ZERO, settings, Book::default()),
            ending,
            now: 0,
            coming: requests,
            interrupted: VecDeque::new(),
            nodes: (0..OWN_NODES).map(own).collect(),
            totals: Totals::default(),
            started: 0,
            day: Day::default(),
        }
    }

    /// Rent is counted until midnight. The requests that are left then are finished all the same.
    pub(super) fn run(mut self) -> Day {
        let mut ready_time = 0;
        while self.now < 60 * MINUTES as u64 {
            self.manage();
            let ready = self.nodes.iter().filter(|node| node.ready <= self.now as f64).count();
            self.day.sizes.extend(self.now.is_multiple_of(SAMPLE_TIME).then_some(ready));
            self.day.peak = self.day.peak.max(self.nodes.len());
            (ready_time, self.now) = (ready_time + ready as u64 * STEP, self.now + STEP);
            self.serve(self.now as f64);
        }
        let utilisation = self.totals.work / ready_time as f64;
        self.serve(f64::INFINITY);
        let Totals { served, squares, late, excess, .. } = self.totals;
        let count = served.finished as f64;
        let delay = served.delay_seconds / count;
        Day {
            delay,
            deviation: (squares / count - delay * delay).max(0.0).sqrt(),
            late_share: late as f64 / count,
            utilisation,
            rent: self.pool.cost(),
            penalty: (excess / HOUR as f64).ceil(),
            ..self.day
        }
    }

    /// Each request goes to the node that is free first, as long as that starts it before `until`.
    fn serve(&mut self, until: f64) {
        while let Some(&request) = self.interrupted.front().or(self.coming.first()) {
            let open = self.nodes.iter_mut().filter(|node| !node.drains);
            let node = open.min_by(|a, b| a.free.total_cmp(&b.free)).expect("the site's own nodes stay");
            let start = node.free.max(request.arrival).max((self.now - STEP) as f64);
            if start >= until {
                break;
            }
            self.totals.finish(node);
            (node.running, node.free) = (Some(request), start + request.time);
            if self.interrupted.pop_front().is_none() {
                (self.coming, self.started) = (&self.coming[1..], self.started + 1);
            }
        }
        self.nodes.iter_mut().filter(|node| node.free <= until).for_each(|node| self.totals.finish(node));
    }

    fn manage(&mut self) {
        self.report();
        self.pool.handle(Duration::from_secs(self.now), Event::Tick);
        while let Some(action) = self.pool.poll() {
            let event = self.perform(action);
            self.pool.handle(Duration::from_secs(self.now), event);
            self.report();
        }
    }

    fn report(&mut self) {
        let (now, seconds) = (Duration::from_secs(self.now), self.now as f64);
        for node in self.nodes[OWN_NODES..].iter_mut().filter(|node| node.ready <= seconds) {
            let is_ready =
                self.pool.rentals().any(|(n, rental)| n == node.number && rental.stage == Stage::Ready);
            if is_ready && !node.drains && !self.now.is_multiple_of(REPORT_TIME) {
                continue;
            }
            let report = Report {
                running: node.running.is_some().into(),
                idle_for: Duration::from_secs_f64((seconds - node.free).max(0.0)),
                is_retiring: false,
                is_drained: !is_ready && (self.ending == Ending::Interruption || node.running.is_none()),
            };
            let orders = self.pool.report(now, node.number, id(node.number), report);
            node.drains = !matches!(orders, Orders::Stay { drain: false, .. });
        }
    }

    fn perform(&mut self, action: Action) -> Event {
        match action {
            Action::Measure => Event::Measured(vec![(OWNER, self.load())]),
            Action::Record(_) => Event::Recorded(Ok(())),
            Action::List => {
                Event::Listed(Ok(self.nodes[OWN_NODES..].iter().map(|node| node.number).collect()))
            }
            Action::Start(number) => {
                let ready = (self.now + STARTUP) as f64;
                self.nodes.push(Node { number, ready, free: ready, running: None, drains: false });
                self.day.rented += 1;
                Event::Started(number, Ok(()))
            }
            Action::Stop(number) => {
                for node in self.nodes.extract_if(.., |node| node.number == number) {
                    self.day.interrupted += u64::from(node.running.is_some());
                    self.interrupted.extend(node.running);
                }
                Event::Stopped(number, Ok(()))
            }
        }
    }

    fn load(&self) -> Load {
        let (now, mut waiting) = (self.now as f64, Waiting::default());
        let queue = self.coming.iter().take_while(|request| request.arrival <= now);
        let arrived = self.started + queue.clone().count() as u64;
        for request in self.interrupted.iter().chain(queue) {
            waiting.tasks += 1;
            waiting.waited_seconds += now - request.arrival;
            waiting.work_seconds += request.time;
        }
        let work = |node: &Node| {
            let (time, left) = (node.running?.time, node.free - now);
            let [done, left] = [(time - left).max(0.0), left].map(Duration::from_secs_f64);
            Some((id(node.number), Work::of(done, left)))
        };
        Load {
            served: Served { arrived, ..self.totals.served },
            waiting: [(1, waiting)].into(),
            suppliers: self.nodes.iter().filter_map(work).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delay_and_penalty_are_those_worked_out_by_hand() {
        // Two own nodes run the first two at once. The third waits for 3 s, which is 2 s too long.
        let requests = [3.0, 4.0, 1.0].map(|time| Request { arrival: 700.0, time });
        let day = Site::new(&requests, Release::Newest, Ending::Draining).run();
        assert_eq!(
            (day.delay, day.late_share, day.penalty, day.rent, day.peak),
            (1.0, 1.0 / 3.0, 1.0, 0.0, 2)
        );
        assert!((day.deviation - 2_f64.sqrt()).abs() < 1e-9);
    }

    #[test]
    fn only_interruption_makes_a_request_start_again() {
        let rush = (0..2400).map(|second| Request { arrival: f64::from(second), time: 2.5 });
        let calm =
            (2400..9000).step_by(10).map(|second| Request { arrival: f64::from(second) + 5.0, time: 19.0 });
        let requests: Vec<_> = rush.chain(calm).collect();
        let [cut, drained] = Ending::ALL.map(|ending| Site::new(&requests, Release::Oldest, ending).run());
        assert!(cut.interrupted > 0 && drained.interrupted == 0 && drained.rented > 0);
        assert!(drained.rent >= drained.rented as f64 && drained.sizes.last() == Some(&OWN_NODES));
    }
}
