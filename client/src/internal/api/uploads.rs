//! Several small blobs in the body of one request. Each comes after its length, in four big-endian bytes.

/// The most blobs in a batch.
pub const MAX_BATCH_BLOBS: usize = 500;
/// The largest body of a batch.
pub const MAX_BATCH_BYTES: usize = 32 << 20;

/// Makes the body of a batch.
pub fn join_batch(blobs: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut body = Vec::new();
    for bytes in blobs.iter().map(AsRef::as_ref) {
        body.extend((bytes.len() as u32).to_be_bytes());
        body.extend(bytes);
    }
    body
}

/// Gives the blobs in the body of a batch.
pub fn split_batch(mut body: &[u8]) -> Result<Vec<&[u8]>, String> {
    let mut blobs = Vec::new();
    while !body.is_empty() {
        let next = body
            .split_first_chunk()
            .and_then(|(length, rest)| rest.split_at_checked(u32::from_be_bytes(*length) as usize));
        let (bytes, rest) = next.ok_or("the batch ends in the middle of a blob")?;
        if blobs.len() == MAX_BATCH_BLOBS {
            return Err(format!("a batch may have at most {MAX_BATCH_BLOBS} blobs"));
        }
        blobs.push(bytes);
        body = rest;
    }
    Ok(blobs)
}
