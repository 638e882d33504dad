#ifndef PORTOPS_TILES
#define PORTOPS_TILES
DEVICE int field(int number, int place, int bits) { return number >> place & ((1 << bits) - 1); }
DEVICE i64 tiles_along(i64 extent, int bits) { return ((extent - 1) >> bits) + 1; }

// N elements in shared memory. Each fills whole banks, and there is a gap after each round of the
// banks, so that a warp meets no bank twice along either side of a square tile.
template <class T, int N> struct Tile {
  struct alignas(sizeof(T) < 4 ? 4 : sizeof(T)) Cell { T value; };
  static constexpr unsigned ROUND = 128 / sizeof(Cell);
  Cell cells[N + N / ROUND + N / (ROUND * ROUND)];
  DEVICE T& operator[](unsigned at) { return cells[at + at / ROUND + at / (ROUND * ROUND)].value; }
};
#endif
