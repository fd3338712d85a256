//! Transactions in a background worker, and subtransactions anywhere.

use std::cell::Cell;
use std::ffi::c_void;

use inflow_engine::Result;
use pgrx::{pg_guard, pg_sys};

use super::deadline::committing;
use super::error::catch;

pub fn begin() {
    // SAFETY: only background workers call this, and only between transactions.
    unsafe {
        pg_sys::SetCurrentStatementStartTimestamp();
        pg_sys::StartTransactionCommand();
        // Outside a block, Citus takes each statement for a whole transaction, and commits it on its node at once.
        pg_sys::BeginImplicitTransactionBlock();
    }
}

pub fn commit() {
    // SAFETY: follows `begin`. Deferred triggers run inside the commit and take their own snapshot.
    unsafe {
        pg_sys::EndImplicitTransactionBlock();
        committing(|| pg_sys::CommitTransactionCommand());
        // Without this, autovacuum never hears of a worker's writes.
        pg_sys::pgstat_report_stat(false);
    }
}

/// Has this transaction commit without waiting for the disk. For work that the next ordinary commit will flush with its own.
pub fn be_lazy() {
    // Citus's nodes commit once we have, and a crash must not then undo our part alone.
    if !super::process::has_citus() {
        super::sql::execute("SET LOCAL synchronous_commit = off", &[]);
    }
}

pub fn commit_lazily() {
    be_lazy();
    commit();
}

/// Runs `work`, which may begin and commit transactions, and aborts the one that it is in if it fails.
pub fn recover<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let outcome = catch(work);
    if outcome.is_err() {
        abort();
    }
    outcome
}

pub fn abort() {
    // SAFETY: this is the recovery that a backend's main loop does. It works in any state.
    unsafe {
        pg_sys::InterruptHoldoffCount += 1;
        pg_sys::LockErrorCleanup();
        pg_sys::LWLockReleaseAll();
        pg_sys::AbortOutOfAnyTransaction();
        pg_sys::InterruptHoldoffCount -= 1;
    }
}

/// Runs `work` in a transaction of its own.
pub fn run<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    recover(|| {
        begin();
        let value = work()?;
        commit();
        Ok(value)
    })
}

/// Runs `work` in a subtransaction, which is rolled back if it fails.
pub fn attempt<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    // SAFETY: the sequence of PL/pgSQL's exception blocks, inside a transaction.
    unsafe {
        let (context, owner) = (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner);
        pg_sys::BeginInternalSubTransaction(std::ptr::null());
        pg_sys::CurrentMemoryContext = context;
        let outcome = catch(|| work().inspect(|_| committing(|| pg_sys::ReleaseCurrentSubTransaction())));
        if outcome.is_err() {
            pg_sys::RollbackAndReleaseCurrentSubTransaction();
        }
        pg_sys::CurrentMemoryContext = context;
        pg_sys::CurrentResourceOwner = owner;
        outcome
    }
}

pub fn is_open() -> bool {
    // SAFETY: only reads this backend's state.
    unsafe { pg_sys::IsTransactionState() }
}

/// `now()`, in microseconds since 2000.
pub fn now() -> i64 {
    // SAFETY: only reads this backend's state.
    unsafe { pg_sys::GetCurrentTransactionStartTimestamp() }
}

/// Whether the PL/pgSQL procedure that is evaluating this, as a simple expression, may COMMIT.
pub fn caller_can_commit() -> bool {
    // SAFETY: only reads this backend's state.
    unsafe { pg_sys::SPI_inside_nonatomic_context() }
}

/// Whether each statement sees what others have committed since the transaction began.
pub fn sees_new_commits() -> bool {
    // SAFETY: only reads this backend's state.
    unsafe { pg_sys::XactIsoLevel < pg_sys::XACT_REPEATABLE_READ as i32 }
}

/// Runs `action`, which must not fail, once the current transaction has committed. There is room for one.
pub fn after_commit(action: fn()) {
    thread_local! {
        static REGISTERED: Cell<bool> = const { Cell::new(false) };
        static ACTION: Cell<Option<fn()>> = const { Cell::new(None) };
    }
    #[pg_guard]
    extern "C-unwind" fn at_end(event: pg_sys::XactEvent::Type, _argument: *mut c_void) {
        match event {
            pg_sys::XactEvent::XACT_EVENT_COMMIT => ACTION.take().into_iter().for_each(|action| action()),
            pg_sys::XactEvent::XACT_EVENT_ABORT | pg_sys::XactEvent::XACT_EVENT_PREPARE => ACTION.set(None),
            _ => {}
        }
    }
    if !REGISTERED.replace(true) {
        // SAFETY: the callback lives as long as the process, since libraries are never unloaded.
        unsafe { pg_sys::RegisterXactCallback(Some(at_end), std::ptr::null_mut()) };
    }
    ACTION.set(Some(action));
}
