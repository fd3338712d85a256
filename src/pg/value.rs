//! PostgreSQL's own parsers and printers for values and types.

use inflow_engine::key::Nanos;
use inflow_engine::{Code, Error, Result};
use pgrx::datum::Interval;
use pgrx::{AnyElement, FromDatum, pg_sys};

use super::error::catch;
use super::{c_string, owned, version};

/// # Safety
/// `datum` is a value of the type, and not NULL.
unsafe fn print(datum: pg_sys::Datum, type_oid: pg_sys::Oid) -> String {
    let (mut function, mut is_varlena) = (pg_sys::InvalidOid, false);
    // SAFETY: the caller's promise.
    unsafe {
        pg_sys::getTypeOutputInfo(type_oid, &mut function, &mut is_varlena);
        owned(pg_sys::OidOutputFunctionCall(function, datum)).unwrap_or_default()
    }
}

/// An argument as text. pgrx's own `JsonB` panics on JSON that serde will not read.
pub fn text(argument: &AnyElement) -> String {
    // SAFETY: pgrx took both from the call.
    unsafe { print(argument.datum(), argument.oid()) }
}

/// A `jsonb` result with every digit of its numbers, which serde would round.
pub fn jsonb(text: &str) -> Option<AnyElement> {
    let text = c_string(text);
    // SAFETY: `jsonb_in` takes a C string and gives a jsonb.
    unsafe {
        let datum = pgrx::direct_function_call_as_datum(pg_sys::jsonb_in, &[Some(text.as_ptr().into())])?;
        AnyElement::from_polymorphic_datum(datum, false, pg_sys::JSONBOID)
    }
}

/// A value in the binary form of `type_name`, as text.
pub fn binary_to_text(bytes: &[u8], type_name: &str) -> String {
    let (type_oid, modifier) = version::parse_type(&c_string(type_name));
    let (mut function, mut parameter) = (pg_sys::InvalidOid, pg_sys::InvalidOid);
    // SAFETY: the buffer is a terminated copy of `bytes`, and a receive function checks what it reads.
    unsafe {
        let buffer = pg_sys::makeStringInfo();
        pg_sys::appendBinaryStringInfo(buffer, bytes.as_ptr().cast(), bytes.len() as _);
        pg_sys::getTypeBinaryInputInfo(type_oid, &mut function, &mut parameter);
        print(pg_sys::OidReceiveFunctionCall(function, buffer, parameter, modifier), type_oid)
    }
}

/// The length of an interval, a month being 30 days. `None` if the text is not one.
pub fn parse_interval(text: &str) -> Option<Nanos> {
    let text = c_string(text);
    let args = [Some(text.as_ptr().into()), Some(pg_sys::InvalidOid.into()), Some((-1i32).into())];
    // SAFETY: the arguments that every input function takes. It holds no resource, so its ERROR needs no abort.
    let interval = catch(|| Ok(unsafe { pgrx::direct_function_call::<Interval>(pg_sys::interval_in, &args) }));
    Some(interval.ok()??.as_micros() * 1000)
}

/// A type as a user wrote it, spelt so that it means the same under any `search_path`.
pub fn canonical_type(name: &str) -> Result<String> {
    super::transaction::attempt(|| {
        let (type_oid, modifier) = version::parse_type(&c_string(name));
        // SAFETY: the type exists.
        if unsafe { pg_sys::get_typtype(type_oid) } as u8 == pg_sys::TYPTYPE_PSEUDO {
            return Err(Error::new(Code::WRONG_TYPE, "no column can have it"));
        }
        // SAFETY: the type exists, and the result is a C string.
        let spell = || unsafe { owned(pg_sys::format_type_with_typemod(type_oid, modifier)) };
        Ok(super::role::with_system_path(spell).unwrap_or_default())
    })
}
