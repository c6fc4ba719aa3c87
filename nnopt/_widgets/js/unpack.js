// Read what packing.py wrote.

const ARRAYS = {
  float32: Float32Array,
  float64: Float64Array,
  int32: Int32Array,
  uint8: Uint8Array,
};

// `data` is a DataView, a Uint8Array or an ArrayBuffer, depending on the front end.
export function unpack(data) {
  // A copy starts at offset 0, which aligns every array.
  const buffer = ArrayBuffer.isView(data)
    ? data.buffer.slice(data.byteOffset, data.byteOffset + data.byteLength)
    : data;
  const size = new DataView(buffer).getUint32(0, true);
  const header = new TextDecoder().decode(new Uint8Array(buffer, 8, size));
  return JSON.parse(header, (_, node) =>
    node?.$array ? new ARRAYS[node.$array](buffer, 8 + size + node.offset, node.length) : node,
  );
}
