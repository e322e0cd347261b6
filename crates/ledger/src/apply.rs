//! One batch of facts, from the stored states to the rows and notices that change.

use std::borrow::Cow;
use std::collections::HashMap;
use std::future::Future;
use std::mem;

use jiff::Timestamp;

use crate::catalog::Rules;
use crate::fact::{Change, Fact};
use crate::fold::customer::CustomerState;
use crate::fold::order::OrderFact;
use crate::fold::subject::Share;
use crate::fold::{self, Fold, Folded, Owners};
use crate::key::{Key, Kind};
use crate::mend::{self, Remains};
use crate::notice::Notice;
use crate::state::{Body, Effects, State};

/// The stored objects. The store must write the changes only if all that it gave here is still as it was.
pub trait Objects: Send {
    /// Why the store could not answer.
    type Error;

    /// The state of each key, in order: `None` if there is no row, and empty if it was only mentioned or linked to.
    fn load(&mut self, keys: &[Key]) -> impl Future<Output = Result<Vec<Option<Vec<u8>>>, Self::Error>> + Send;

    /// The objects that link to any of these keys. A store may give only some, and fold the others again later.
    fn dependents(&mut self, keys: &[Key]) -> impl Future<Output = Result<Vec<Key>, Self::Error>> + Send;

    /// The rest of the row of an object whose state cannot be read.
    fn remains(&mut self, key: &Key) -> impl Future<Output = Result<Remains, Self::Error>> + Send;
}

/// What to fold.
#[derive(Clone, Debug, Default)]
pub struct Input {
    /// They are merged into their objects.
    pub facts: Vec<Fact>,
    /// More objects to fold, since the catalog or the time has changed.
    pub refold: Vec<Key>,
    /// The facts are old ones, read again: what they change is taken as already announced.
    pub quiet: bool,
    /// Give the row of every object that is folded, changed or not, with all its links, so that the store can compare
    /// them with its own.
    pub whole: bool,
}

/// What a batch changes. It must all be written in one transaction.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Changes {
    /// The rows that changed, each once.
    pub rows: Vec<Row>,
    /// The notices, in order.
    pub notices: Vec<Notice>,
    /// The objects whose state could not be read. A subject went on from its view. The others were left as they are,
    /// without this batch's facts, until they are [mended](crate::mend).
    pub damaged: Vec<Key>,
}

/// Something that an operator should look at, beyond a row's status and owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Attention {
    /// A subscription with access matches no product.
    Unmatched = 1,
}

impl Attention {
    /// The number that stores keep.
    pub fn code(self) -> i64 {
        self as i64
    }
}

/// An object as it is to be stored. Times are milliseconds since 1970.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// Its address.
    pub key: Key,
    /// What [`Objects::load`] must give back.
    pub state: Vec<u8>,
    /// JSON for the API and the SQL views; `None` if it is not listed.
    pub view: Option<String>,
    /// What lists filter it by.
    pub status: Option<String>,
    /// Why an operator should look at it.
    pub attention: Option<Attention>,
    /// It is a listed purchase with no owner.
    pub unowned: bool,
    /// When the provider made it; lists sort by this.
    pub created_at: i64,
    /// When it must be folded again, for a notice that only the clock brings.
    pub wake_at: Option<i64>,
    /// From when it should be fetched from the provider; for one that cannot be, from when it is stale.
    pub refetch_at: Option<i64>,
    /// The ids of the objects that its next fold will probably want, so that a store can load them along with it.
    pub related: Vec<String>,
    /// Links to add, after `unlinked` are removed.
    pub linked: Vec<Link>,
    /// Links to remove.
    pub unlinked: Vec<Link>,
}

/// From an object to a subject, a customer, an account or, from a Checkout Session, to its order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Link {
    /// What it links to.
    pub target: Key,
    /// The linking object's `created_at`.
    pub created_at: i64,
}

/// Merges facts into their objects, and folds those and whatever depends on them. All must be of one mode, whose
/// `rules` these are. It loads no key twice.
pub async fn apply<O: Objects>(
    objects: &mut O,
    rules: &Rules,
    now: Timestamp,
    input: Input,
) -> Result<Changes, O::Error> {
    run(objects, rules, now, input, None).await
}

/// `mending` is a damaged object that starts afresh.
pub(crate) async fn run<O: Objects>(
    objects: &mut O,
    rules: &Rules,
    now: Timestamp,
    Input { facts, refold, quiet, whole }: Input,
    mending: Option<&Key>,
) -> Result<Changes, O::Error> {
    let (places, keys, slots) = Default::default();
    let mut batch = Batch { places, keys, slots, loaded: 0, whole, quiet, now, mending };
    let facts: Vec<_> = facts.into_iter().map(|fact| (batch.touch(fact.key), fact.fetched, fact.change)).collect();
    batch.touch_all(refold);
    batch.load(objects).await?;
    let customers = batch.add(facts);
    if !customers.is_empty() {
        for key in objects.dependents(&customers).await? {
            let place = batch.touch(key);
            batch.slots[place].quiet |= quiet;
        }
        batch.load(objects).await?;
    }
    let sessions = batch.hand_over_sessions();
    batch.load(objects).await?;
    for (from, place, session) in sessions {
        // A Session keeps what it knows until the order that it belongs to can take it.
        batch.slots[from].touched &= batch.slots[place].health != Health::Frozen;
        batch.slots[place].quiet |= batch.slots[from].quiet;
        batch.slots[place].state.take_over(session);
    }
    while !batch.find_owners() {
        batch.load(objects).await?;
    }
    let erasers = batch.erasers();
    batch.load(objects).await?;
    batch.erase(erasers);

    let mut changes = Changes { rows: Vec::with_capacity(2 * batch.slots.len()), ..Changes::default() };
    batch.fold_purchases(rules, now, &mut changes);
    batch.load(objects).await?;
    batch.fold_subjects(now, &mut changes);
    let damaged = batch.keys.into_iter().zip(batch.slots);
    let damaged = damaged.filter(|(_, slot)| matches!(slot.health, Health::Frozen | Health::Recovered));
    Ok(Changes { damaged: damaged.map(|(key, _)| key).collect(), ..changes })
}

/// Whether an object's stored state could be read, and what is done if not.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Health {
    #[default]
    Sound,
    /// It is not folded or written, so what it gave stays as it was.
    Frozen,
    /// A subject, whose view holds its totals too.
    Recovered,
    /// It is made afresh from this batch's facts.
    Mending,
}

#[derive(Default)]
struct Slot {
    stored: Vec<u8>,
    state: State,
    health: Health,
    /// What changes in it is taken as already announced.
    quiet: bool,
    /// It is to be folded, not only looked at.
    touched: bool,
    fetched: bool,
    owners: Option<Owners>,
    /// Refunds and disputes that came after the payment in this batch. They wait until `order.paid` is out.
    reversals: Vec<OrderFact>,
    /// For a subject: what it gains and loses, and whether that is news.
    deltas: Vec<(Share, bool)>,
}

impl Slot {
    /// The state as it will be with its `reversals`: a refunded order's snapshot may name another owner.
    fn end_state(&self) -> Cow<'_, State> {
        let mut state = Cow::Borrowed(&self.state);
        self.reversals.iter().for_each(|fact| state.to_mut().order().add(fact.clone()));
        state
    }
}

/// The objects that a batch involves. `keys` and `slots` run in parallel; those from `loaded` on are still to load.
struct Batch<'a> {
    places: HashMap<Key, usize>,
    keys: Vec<Key>,
    slots: Vec<Slot>,
    loaded: usize,
    whole: bool,
    quiet: bool,
    now: Timestamp,
    mending: Option<&'a Key>,
}

impl Batch<'_> {
    fn want(&mut self, key: Key) -> usize {
        *self.places.entry(key).or_insert_with_key(|key| {
            self.keys.push(key.clone());
            self.slots.push(Slot::default());
            self.slots.len() - 1
        })
    }

    fn touch(&mut self, key: Key) -> usize {
        let place = self.want(key);
        self.slots[place].touched = true;
        place
    }

    fn touch_all(&mut self, keys: Vec<Key>) {
        for key in keys {
            self.touch(key);
        }
    }

    async fn load<O: Objects>(&mut self, objects: &mut O) -> Result<(), O::Error> {
        let keys = &self.keys[self.loaded..];
        if keys.is_empty() {
            return Ok(());
        }
        let states = objects.load(keys).await?;
        assert_eq!(states.len(), keys.len(), "Objects::load must answer for every key");
        for ((key, slot), stored) in keys.iter().zip(&mut self.slots[self.loaded..]).zip(states) {
            let Some(stored) = stored else { continue };
            (slot.state, slot.health) = match State::decode(&stored) {
                Ok(state) => (state, Health::Sound),
                Err(_) if self.mending == Some(key) => (mend::blank(self.now), Health::Mending),
                Err(_) => {
                    let health = if key.kind == Kind::Subject { Health::Recovered } else { Health::Frozen };
                    (mend::stand_in(key, &objects.remains(key).await?, self.now), health)
                }
            };
            slot.stored = stored;
        }
        self.loaded = self.keys.len();
        Ok(())
    }

    /// Returns the customers whose purchases may have changed hands.
    fn add(&mut self, facts: Vec<(usize, Option<i64>, Change)>) -> Vec<Key> {
        let mut customers = Vec::new();
        for (place, fetched, change) in facts {
            let slot = &mut self.slots[place];
            slot.fetched |= fetched.is_some();
            let before = self.quiet.then(|| slot.state.clone());
            match change {
                _ if slot.health == Health::Frozen => {}
                Change::Order(fact)
                    if !self.quiet && fetched.is_none() && slot.state.order().may_overtake_paid(&fact) =>
                {
                    slot.reversals.push(fact);
                }
                Change::Customer(_) => {
                    let ownership = |state: &State| fold::customer::of(state).ownership();
                    let before = ownership(&slot.state);
                    slot.state.add(change, fetched);
                    if ownership(&slot.state) != before {
                        customers.push(self.keys[place].clone());
                    }
                }
                _ => slot.state.add(change, fetched),
            }
            // A fact that is known already must not silence a notice that the clock or the catalog brings.
            slot.quiet |= before.is_some_and(|before| before != slot.state);
        }
        customers.sort();
        customers.dedup();
        customers
    }

    /// Takes what is known under Checkout Sessions' ids. Each comes with its place, and that of its order.
    fn hand_over_sessions(&mut self) -> Vec<(usize, usize, State)> {
        let mut sessions = Vec::new();
        for place in 0..self.slots.len() {
            if let Some((intent, session)) = self.slots[place].state.hand_over(self.keys[place].mode) {
                sessions.push((place, self.touch(self.keys[place].sibling(Kind::Order, &intent)), session));
            }
        }
        sessions
    }

    /// Returns false if more customers must be loaded first.
    fn find_owners(&mut self) -> bool {
        let mut missing = Vec::new();
        for place in 0..self.slots.len() {
            let (key, slot) = (&self.keys[place], &self.slots[place]);
            if !slot.touched || slot.owners.is_some() || slot.health == Health::Frozen {
                continue;
            }
            let wanted = missing.len();
            let owners = fold::owners(&slot.end_state(), &mut |id: &str| {
                let key = key.sibling(Kind::Customer, id);
                self.places.get(&key).map(|place| fold::customer::of(&self.slots[*place].state)).unwrap_or_else(|| {
                    missing.push(key);
                    CustomerState::unknown()
                })
            });
            self.slots[place].owners = (missing.len() == wanted).then_some(owners);
        }
        let done = missing.is_empty();
        for key in missing {
            self.want(key);
        }
        done
    }

    /// For each order with an email: its place, beside that of each object whose erasure would cover it.
    fn erasers(&mut self) -> Vec<(usize, usize)> {
        let mut pairs = Vec::new();
        for place in 0..self.slots.len() {
            let (key, slot) = (&self.keys[place], &self.slots[place]);
            let (Body::Order(order), Some(owners)) = (&slot.state.body, &slot.owners) else { continue };
            if order.email.is_some() {
                let subjects = owners.subjects.iter().map(|subject| Key::subject(key.mode, subject));
                let keys: Vec<_> = subjects.chain(order.customer().map(|id| key.sibling(Kind::Customer, id))).collect();
                pairs.extend(keys.into_iter().map(|key| (place, self.want(key))));
            }
        }
        pairs
    }

    fn erase(&mut self, erasers: Vec<(usize, usize)>) {
        for (order, eraser) in erasers {
            let erased = self.slots[eraser].state.erased;
            let state = &mut self.slots[order].state;
            if let Some(at) = erased.filter(|at| state.order().created().is_none_or(|created| created <= *at)) {
                state.add(Change::Erase(at), None);
            }
        }
    }

    fn fold_purchases(&mut self, rules: &Rules, now: Timestamp, changes: &mut Changes) {
        for place in 0..self.slots.len() {
            let (key, slot) = (&self.keys[place], &mut self.slots[place]);
            if key.kind == Kind::Subject {
                continue;
            }
            let Some(mut owners) = slot.owners.take() else { continue };
            owners.subjects = slot.state.keep_owners(owners.subjects, slot.quiet);
            let imported = slot.fetched && !slot.state.known;
            let news = !(imported || slot.quiet || slot.health == Health::Mending);
            let mut context = Fold::new(key, now, news, slot.state.sequence, &mut changes.notices);
            context.imported = imported;
            let mut outcome = context.purchase(&mut slot.state, rules, owners, mem::take(&mut slot.reversals));
            slot.state.sequence = context.sequence;
            let old = mem::replace(&mut slot.state.effects, mem::take(&mut outcome.effects));
            changes.rows.extend(row(key, slot, &old, outcome, self.whole));

            let (mode, new) = (key.mode, &slot.state.effects);
            // Its subjects still count what a mended object gave before the damage.
            if (&old.subjects, &old.gives) != (&new.subjects, &new.gives) && slot.health != Health::Mending {
                let deltas: Vec<_> = shares(&old, -1).chain(shares(new, 1)).collect();
                for (subject, share) in deltas {
                    let place = self.touch(Key::subject(mode, subject));
                    self.slots[place].deltas.push((share, news));
                }
            }
        }
    }

    fn fold_subjects(&mut self, now: Timestamp, changes: &mut Changes) {
        for (key, slot) in self.keys.iter().zip(&mut self.slots) {
            if slot.touched && key.kind == Kind::Subject {
                let mut context = Fold::new(key, now, true, slot.state.sequence, &mut changes.notices);
                let outcome = slot.state.subject().fold(&mut context, mem::take(&mut slot.deltas));
                slot.state.sequence = context.sequence;
                changes.rows.extend(row(key, slot, &Effects::default(), outcome, self.whole));
            }
        }
    }
}

fn shares(effects: &Effects, sign: i64) -> impl Iterator<Item = (String, Share)> {
    let signed = move |share: &Share| Share { quantity: sign * share.quantity, ..share.clone() };
    effects.subjects.iter().flat_map(move |to| effects.gives.iter().map(move |share| (to.clone(), signed(share))))
}

/// The object's row, if it differs from the stored one or is wanted `whole`.
fn row(key: &Key, slot: &mut Slot, old: &Effects, outcome: Folded, whole: bool) -> Option<Row> {
    if slot.stored.is_empty() && slot.state.is_blank() {
        return None;
    }
    slot.state.digest = outcome.digest();
    let state = slot.state.encode();
    if state == slot.stored && !whole {
        return None;
    }
    let (mut linked, mut unlinked) = (slot.state.effects.links(key), old.links(key));
    unlinked.retain(|link| {
        let kept = linked.iter().position(|new| new == link);
        if let Some(place) = kept.filter(|_| !whole) {
            linked.remove(place);
        }
        kept.is_none()
    });
    let Folded { view, status, attention, unowned, wake_at, refetch_at, .. } = outcome;
    let (key, created_at) = (key.clone(), slot.state.effects.created);
    let related = slot.state.related();
    Some(Row {
        key,
        state,
        view,
        status,
        attention,
        unowned,
        created_at,
        wake_at,
        refetch_at,
        related,
        linked,
        unlinked,
    })
}
