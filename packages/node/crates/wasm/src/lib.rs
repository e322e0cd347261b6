//! [`oncehook_bridge::call`] for WebAssembly. It imports nothing, and shares one buffer with its host.

#![allow(unsafe_code, reason = "exports need `no_mangle`; no pointer is dereferenced here")]

use std::cell::RefCell;

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Gives the buffer this length, and returns its address for the host to write or read.
#[unsafe(no_mangle)]
pub extern "C" fn oncehook_buffer(length: usize) -> *mut u8 {
    BUFFER.with_borrow_mut(|buffer| {
        buffer.resize(length, 0);
        buffer.as_mut_ptr()
    })
}

/// Takes a body of `body_length` bytes and then a command from the buffer. Leaves the result there, and returns its length.
#[unsafe(no_mangle)]
pub extern "C" fn oncehook_call(body_length: usize) -> usize {
    let mut body = BUFFER.take();
    let command = body.split_off(body_length);
    let result = oncehook_bridge::call(&command, body.into());
    let length = result.len();
    BUFFER.set(result.into_bytes());
    length
}
