// Read what packing.py wrote.

const ARRAYS = {
  float32: Float32Array,
  float64: Float64Array,
  int32: Int32Array,
  uint8: Uint8Array,
};

// `data` is a DataView, a Uint8Array or an ArrayBuffer, depending on the front end.
function bytesOf(data) {
  return new Uint8Array(data.buffer ?? data, data.byteOffset ?? 0, data.byteLength);
}

export function unpack(data) {
  // A copy starts at offset 0, which aligns every array.
  const { buffer } = bytesOf(data).slice();
  const size = new DataView(buffer).getUint32(0, true);
  const header = new TextDecoder().decode(new Uint8Array(buffer, 8, size));
  return JSON.parse(header, (_, node) =>
    node?.$array ? new ARRAYS[node.$array](buffer, 8 + size + node.offset, node.length) : node,
  );
}

export function fromBase64(text) {
  const signs = atob(text);
  return new Uint8Array(signs.length).map((_, i) => signs.charCodeAt(i));
}

export function toBase64(data) {
  const [bytes, pieces] = [bytesOf(data), []];
  for (let at = 0; at < bytes.length; at += 8192) {
    pieces.push(String.fromCharCode.apply(null, bytes.subarray(at, at + 8192)));
  }
  return btoa(pieces.join(""));
}
