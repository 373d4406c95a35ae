//! Lets one command at a time act for a topology.
//!
//! A contender writes a claim, and then reads the topic to its end. Of two that overlap, at least one
//! sees the other's claim and withdraws. A claim lapses by the broker's clock. Its holder stops well
//! before that by its own, so clocks need not agree, and a killed command blocks nobody for long.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use super::entries::Entry;
use super::topic::{StateTopic, Writer};
use crate::clock::{Instant, sleep};
use crate::log;
use crate::throttle;

/// Longer than a hold and a write's time-out together.
const CLAIM_LIFETIME_MS: i64 = 30_000;
const HOLD: Duration = Duration::from_secs(10);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) struct Lock {
    /// When the last claim that is known to be written was begun.
    claimed_at: Arc<Mutex<Instant>>,
    /// Dropping the sender ends the thread, which then withdraws the claim.
    renewal: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Lock {
    /// Waits for any other holder. The topic has been read to its end when it returns.
    pub fn acquire(topic: &mut StateTopic) -> Result<Self> {
        let (key, mut writer) = (Entry::Lock.new_key(), topic.writer());
        loop {
            let began = Instant::now();
            writer.write([(key.clone(), Some(Entry::Lock))])?;
            topic.refresh()?;
            let mut others = topic.decisions().locks().clone();
            let ours = others.remove(&key);
            let has_lapsed = |ours: i64| others.values().all(|at| *at < ours - CLAIM_LIFETIME_MS);
            if ours.is_some_and(has_lapsed) && began.elapsed() < HOLD / 2 {
                writer.write(others.into_keys().map(|lapsed| (lapsed, None)))?;
                return Ok(Self::hold(writer, key, began));
            }
            writer.write([(key.clone(), None)])?;
            if throttle::allow("state", "lock").is_some() {
                log::info!(
                    "waiting for another command that acts on this topology; the lock of one that was killed lapses within {} s",
                    CLAIM_LIFETIME_MS / 1000
                );
            }
            sleep(Duration::from_millis(fastrand::u64(200..1200)));
        }
    }

    /// Ask just before each write. A lock that has lapsed is never held again.
    pub fn is_held(&self) -> bool {
        // The thread that renews it keeps the real time.
        #[cfg(test)]
        if crate::clock::simulated::current().is_some() {
            return true;
        }
        self.claimed_at.lock().elapsed() <= HOLD
    }

    pub fn check(&self) -> Result<()> {
        ensure!(self.is_held(), Self::why_lapsed());
        Ok(())
    }

    pub fn why_lapsed() -> String {
        format!("the lock was not renewed for {HOLD:?}, and another command may have it")
    }

    fn hold(mut writer: Writer, key: String, began: Instant) -> Self {
        let claimed_at = Arc::new(Mutex::new(began));
        let (stop, stopped) = mpsc::channel();
        let shared = Arc::clone(&claimed_at);
        let renew = move || {
            while stopped.recv_timeout(RENEWAL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let began = Instant::now();
                let is_written = writer.write([(key.clone(), Some(Entry::Lock))]).is_ok();
                let mut claimed_at = shared.lock();
                // After a break, another command may have held the lock in between.
                if claimed_at.elapsed() > HOLD {
                    break;
                }
                if is_written {
                    *claimed_at = began;
                }
            }
            // A write of the holder may still be on its way, so the claim stays until the drop.
            let _dropped = stopped.recv();
            let _lapses_otherwise = writer.write([(key, None)]);
        };
        Self { claimed_at, renewal: Some((stop, thread::spawn(renew))) }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.renewal.take() {
            drop(stop);
            let _never_panics = thread.join();
        }
    }
}
