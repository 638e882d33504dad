#ifndef PORTOPS_INDICES
#define PORTOPS_INDICES
// An index out of range wraps round, as it does in CuPy.
DEVICE i64 wrapped(i64 index, i64 size) {
  if ((u64)index < (u64)size) return index;
  index %= size;
  return index < 0 ? index + size : index;
}

template <class T> DEVICE T* moved(T* address, i64 bytes) { return (T*)((char*)address + bytes); }

template <class T> DEVICE void add_at(T* total, T term) { atomicAdd(total, term); }
DEVICE void add_at(i64* total, i64 term) { atomicAdd((u64*)total, (u64)term); }
#endif
