//! Everything that differs between PostgreSQL's major versions.

use pgrx::pg_sys;

/// A job worker connects as its stream's owner, which before PostgreSQL 17 takes the LOGIN attribute.
pub const OWNER_NEEDS_LOGIN: bool = true;

/// Flags for `BackgroundWorkerInitializeConnectionByOid`.
pub(super) const CONNECT_FLAGS: u32 = 0;

/// Makes `relation` the one entry of a COPY's range table.
///
/// # Safety
/// Both pointers are valid, and the relation is open with RowExclusiveLock.
pub(super) unsafe fn add_copy_target(state: *mut pg_sys::ParseState, relation: pg_sys::Relation) {
    // SAFETY: the caller's promise.
    unsafe {
        pg_sys::addRangeTableEntryForRelation(
            state,
            relation,
            pg_sys::RowExclusiveLock as _,
            std::ptr::null_mut(),
            false,
            false,
        );
    }
}

/// # Safety
/// The descriptor has an attribute at this place, and outlives the result.
pub(super) unsafe fn attribute<'a>(shape: pg_sys::TupleDesc, at: usize) -> &'a pg_sys::FormData_pg_attribute {
    // SAFETY: the caller's promise.
    unsafe { &*(*shape).attrs.as_ptr().add(at) }
}

/// A type's OID and modifier. Raises an ERROR if there is no such type.
pub(super) fn parse_type(name: &std::ffi::CStr) -> (pg_sys::Oid, i32) {
    let (mut oid, mut modifier) = (pg_sys::InvalidOid, -1);
    // SAFETY: the pointers are valid for the call.
    unsafe { pg_sys::parseTypeString(name.as_ptr(), &mut oid, &mut modifier, false) };
    (oid, modifier)
}

/// # Safety
/// Both relations are open, and the snapshot is registered.
pub(super) unsafe fn begin_index_scan(
    table: pg_sys::Relation,
    index: pg_sys::Relation,
    snapshot: pg_sys::Snapshot,
    keys: usize,
) -> pg_sys::IndexScanDesc {
    // SAFETY: the caller's promise.
    unsafe { pg_sys::index_beginscan(table, index, snapshot, keys as _, 0) }
}

/// # Safety
/// `sort` is a finished sort of `bigint`s.
#[inline]
pub(super) unsafe fn next_sorted(sort: *mut pg_sys::Tuplesortstate) -> Option<i64> {
    let (mut value, mut is_null) = (pg_sys::Datum::null(), false);
    // SAFETY: the caller's promise.
    unsafe { pg_sys::tuplesort_getdatum(sort, true, &mut value, &mut is_null, std::ptr::null_mut()) }
        .then(|| value.value() as i64)
}
