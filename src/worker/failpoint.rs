//! Named points at which a test can hold a job, to kill it there or to change the world around it.
//!
//! With the `failpoints` feature, the nth time that an attempt passes a point, it waits while any session
//! holds `pg_advisory_lock(hashtext('name'), n)`. Without the feature the points are nothing.

#[cfg(feature = "failpoints")]
thread_local!(static PASSED: std::cell::RefCell<std::collections::HashMap<&'static str, u32>> = Default::default());

pub fn begin_attempt() {
    #[cfg(feature = "failpoints")]
    PASSED.take();
}

pub fn pass(_name: &'static str) {
    #[cfg(feature = "failpoints")]
    {
        let times = PASSED.with_borrow_mut(|passed| *passed.entry(_name).and_modify(|times| *times += 1).or_insert(1));
        crate::pg::lock::pass_gate(_name, times);
    }
}
