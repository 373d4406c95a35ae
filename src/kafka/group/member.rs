//! The member's thread: it keeps librdkafka polled, subscribed and supplied with credentials.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};

use super::config::member_config;
use super::context::{GroupEvent, Listener, MemberContext};
use super::ffi;
use crate::background::runtime;
use crate::kafka::network::Network;
use crate::kafka::properties::describe;
use crate::kafka::sasl::{Login, Mechanism};
use crate::kafka::tls::Material;
use crate::oauth::Token;
use crate::protocol::KafkaError;
use crate::throttle::warn_throttled;

const POLL_TIMEOUT: Duration = Duration::from_millis(100);
const CREDENTIALS_INTERVAL: Duration = Duration::from_secs(1);
const METADATA_TIMEOUT: Duration = Duration::from_secs(2);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);
const REPLACE_BACKOFF: Duration = Duration::from_secs(1);

/// Topics with their partition counts.
type Subscription = BTreeMap<Arc<str>, i32>;

pub(crate) struct GroupMember {
    subscriptions: mpsc::Sender<Subscription>,
    /// Closes when the thread has left the group.
    ended: mpsc::Receiver<()>,
}

impl GroupMember {
    /// `worker` counts the members within this process.
    pub fn start(
        network: &Arc<Network>,
        group: &str,
        worker: usize,
        listener: impl Fn(GroupEvent) + Send + Sync + 'static,
    ) -> anyhow::Result<Self> {
        let identity = MemberSettings {
            network: Arc::clone(network),
            group: group.to_owned(),
            worker,
            listener: Arc::new(listener),
        };
        let first = identity.incarnate()?;
        let (subscriptions, wanted) = mpsc::channel();
        let (alive, ended) = mpsc::channel();
        std::thread::Builder::new().name(format!("member-{worker}")).spawn(move || {
            identity.run(first, &wanted);
            drop(alive);
        })?;
        Ok(Self { subscriptions, ended })
    }

    /// Builds the client as `start` would, and joins nothing.
    pub fn check(network: &Arc<Network>, group: &str) -> Result<(), KafkaError> {
        let settings = MemberSettings {
            network: Arc::clone(network),
            group: group.to_owned(),
            worker: 0,
            listener: Arc::new(|_| {}),
        };
        let client = settings.incarnate()?;
        // Closing it can block.
        std::thread::spawn(move || drop(client));
        Ok(())
    }

    pub fn subscribe(&self, topics: Subscription) {
        let _ended = self.subscriptions.send(topics);
    }

    pub fn has_crashed(&self) -> bool {
        self.ended.try_recv() == Err(mpsc::TryRecvError::Disconnected)
    }

    /// With the broker down, closing librdkafka blocks for 45 s, so it is not waited for long.
    pub fn leave(self) {
        drop(self.subscriptions);
        let _timed_out = self.ended.recv_timeout(LEAVE_TIMEOUT * 2);
    }
}

/// What outlasts one librdkafka client.
struct MemberSettings {
    network: Arc<Network>,
    group: String,
    worker: usize,
    listener: Listener,
}

struct Incarnation {
    consumer: BaseConsumer<MemberContext>,
    subscription: Arc<Subscription>,
    /// librdkafka reads certificates only once.
    material: Option<Material>,
    token: Option<Token>,
    login: Option<Login>,
    credentials_due: Instant,
}

impl MemberSettings {
    fn incarnate(&self) -> Result<Incarnation, KafkaError> {
        let settings = &self.network.settings;
        let material = Material::read(settings).ok();
        let (config, _authorities) = member_config(settings, &self.group, self.worker)?;
        let consumer = config
            .create_with_context(MemberContext::new(&self.listener))
            .map_err(|error| KafkaError::lasting(describe(&error)))?;
        Ok(Incarnation {
            consumer,
            subscription: Arc::default(),
            material,
            token: None,
            login: Login::current(settings).ok(),
            credentials_due: Instant::now(),
        })
    }

    fn run(&self, mut member: Incarnation, subscriptions: &mpsc::Receiver<Subscription>) {
        let mut wanted = Arc::new(Subscription::new());
        loop {
            // A client without topics has nothing to do but log, so the wait is spent here.
            let wait = if wanted.is_empty() { POLL_TIMEOUT } else { Duration::ZERO };
            match subscriptions.recv_timeout(wait) {
                Ok(next) => wanted = Arc::new(subscriptions.try_iter().last().unwrap_or(next)),
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                Err(mpsc::RecvTimeoutError::Disconnected) => break,
            }
            if let Err(why) = member.turn(&self.network, &wanted, POLL_TIMEOUT - wait) {
                warn_throttled!("group", "replace", "joining the group anew: {why}");
                member.consumer.context().retire();
                std::thread::sleep(REPLACE_BACKOFF);
                match self.incarnate() {
                    Ok(fresh) => {
                        let old = std::mem::replace(&mut member, fresh);
                        std::thread::spawn(move || drop(old));
                    }
                    Err(error) => {
                        warn_throttled!("group", "create", "cannot join the group: {error}")
                    }
                }
            }
        }
        member.leave(self.network.settings.has_static_members());
    }
}

impl Incarnation {
    /// Fails if the client must be replaced.
    fn turn(
        &mut self,
        network: &Network,
        wanted: &Arc<Subscription>,
        wait: Duration,
    ) -> anyhow::Result<()> {
        anyhow::ensure!(!self.consumer.context().is_retired(), "the membership has ended");
        if Instant::now() >= self.credentials_due {
            self.credentials_due = Instant::now() + CREDENTIALS_INTERVAL;
            if let Err(error) = self.renew_credentials(network) {
                warn_throttled!("group", "credentials", "authentication failed: {error:#}");
            }
        }
        self.subscribe(wanted)?;
        // Errors have reached the context already.
        let _error = self.consumer.poll(wait);
        let context = self.consumer.context();
        context.report_membership(&self.consumer);
        if let Some((_, why)) = self.consumer.client().fatal_error() {
            anyhow::bail!(why);
        }
        // Replacing the client costs a rebalance, so new certificates wait until they may be needed.
        if network.tls.is_some() && context.take_failure() {
            let material = Material::read(&network.settings).ok();
            anyhow::ensure!(
                material.is_none() || material == self.material,
                "a certificate has changed"
            );
        }
        Ok(())
    }

    fn renew_credentials(&mut self, network: &Network) -> anyhow::Result<()> {
        match &network.sasl {
            None => {}
            Some(Mechanism::OAuthBearer(bearer)) => {
                let token = runtime().block_on(bearer.tokens.token())?;
                if self.token.as_ref() != Some(&token) {
                    ffi::set_token(
                        self.consumer.client().native_client(),
                        &token,
                        &bearer.extensions,
                    )?;
                    self.token = Some(token);
                }
            }
            Some(Mechanism::Plain | Mechanism::Scram(..)) => {
                let login = Login::current(&network.settings)?;
                if self.login.as_ref() != Some(&login) {
                    self.consumer
                        .client()
                        .sasl_set_credentials(&login.username, &login.password)?;
                    self.login = Some(login);
                }
            }
        }
        Ok(())
    }

    fn subscribe(&mut self, wanted: &Arc<Subscription>) -> anyhow::Result<()> {
        if Arc::ptr_eq(&self.subscription, wanted) {
            return Ok(());
        }
        let has_grown = |(topic, count): (&Arc<str>, &i32)| {
            self.subscription.get(topic).is_some_and(|known| known != count)
        };
        if wanted.iter().any(has_grown) {
            // Left alone, librdkafka notices new partitions only at its next periodic refresh.
            let _then_it_will = self.consumer.fetch_metadata(None, METADATA_TIMEOUT);
        }
        if wanted.is_empty() {
            self.consumer.unsubscribe();
        } else if !wanted.keys().eq(self.subscription.keys()) {
            self.consumer.subscribe(&wanted.keys().map(AsRef::as_ref).collect::<Vec<_>>())?;
        }
        self.subscription = Arc::clone(wanted);
        Ok(())
    }

    fn leave(self, is_static: bool) {
        // On a mere close, a member without partitions does not tell the group, which then gives it
        // some and waits for its session to time out. A static member is meant to do just that.
        if is_static {
            return;
        }
        self.consumer.unsubscribe();
        let deadline = Instant::now() + LEAVE_TIMEOUT;
        let is_subscribed = || !self.consumer.subscription().is_ok_and(|list| list.count() == 0);
        while Instant::now() < deadline
            && (is_subscribed() || self.consumer.context().owns_partitions())
        {
            let _error = self.consumer.poll(Duration::from_millis(10));
        }
    }
}
