//! The wording of the reasons that come from quotas and from other users. Programs rely on the codes.

use troc_client::internal::api::Reason;
use troc_model::JobId;
use troc_model::units::Size;
use troc_scheduler::internal::{QuotaLimit, UserLoad, UserObstacle};

use super::reasons::{reason, with_remedy};

const USERS_SHOWN: usize = 4;

fn amount(limit: QuotaLimit) -> String {
    match limit {
        QuotaLimit::Slots(1) => "1 slot".into(),
        QuotaLimit::Slots(most) => format!("{most} slots"),
        QuotaLimit::Gpus(1) => "1 GPU".into(),
        QuotaLimit::Gpus(most) => format!("{most} GPUs"),
        QuotaLimit::Stored(most) => format!("{} stored", Size(most)),
    }
}

fn holding(user: &str, load: &UserLoad) -> String {
    format!("{user} has {} now, and {:.1} on average lately", load.slots, load.mean_slots)
}

/// Says how a quota or other users hold back a job of `user`.
pub(super) fn obstacle(job: JobId, user: &str, obstacle: &UserObstacle) -> Reason {
    match obstacle {
        UserObstacle::Quota(limit @ QuotaLimit::Stored(_)) => with_remedy(
            "quota",
            format!("{user} is over the quota of {}, so no further task starts", amount(*limit)),
            "`troc du` says what takes the room; the job goes on once `troc jobs rm` has freed some",
        ),
        UserObstacle::Quota(limit) => with_remedy(
            "quota",
            format!("another task would take {user} past the quota of {}", amount(*limit)),
            "the job goes on as this user's tasks end; an administrator sets quotas",
        ),
        UserObstacle::QuotaUsedElsewhere(limit) => with_remedy(
            "quota",
            format!("jobs that {user} has on other machines use the whole quota of {}", amount(*limit)),
            "this job starts when those need less; jobs that have the same --owner share the quota equally",
        ),
        UserObstacle::TaskBeyondQuota(limit) => with_remedy(
            "beyond_quota",
            format!("one task needs more than the {} of {user}'s quota", amount(*limit)),
            "ask for less with --cpus or --gpus, or ask an administrator for more",
        ),
        UserObstacle::Priority { user: other, priority } => with_remedy(
            "other_user_priority",
            format!("tasks of {other} wait with the priority {priority}, and go first"),
            format!(
                "`troc update {job} --priority N` raises this job's; an administrator limits that with scheduler.max_priority_factor"
            ),
        ),
        UserObstacle::Shares { own, others, priority_factor } => {
            let shown = others.iter().take(USERS_SHOWN).map(|(name, load)| {
                holding(if name.is_empty() { "a user of an older node" } else { name }, load)
            });
            let mut parts = Vec::from_iter(shown);
            parts.extend(
                (others.len() > USERS_SHOWN)
                    .then(|| format!("{} more users have some", others.len() - USERS_SHOWN)),
            );
            parts.push(holding(user, own));
            parts.extend(priority_factor.map(|factor| {
                format!("the highest priority gets up to {factor} times the share of the others")
            }));
            reason(
                "fair_share",
                format!(
                    "users share the slots, and the next goes to whoever has had least: {}",
                    parts.join("; ")
                ),
            )
        }
    }
}

/// Says that the job's site has reached its quota at some nodes.
pub(super) fn site_quota(limit: QuotaLimit) -> Reason {
    with_remedy(
        "site_quota",
        format!("this site has reached its quota there, of {}", amount(limit)),
        "the administrator of that site sets it",
    )
}
