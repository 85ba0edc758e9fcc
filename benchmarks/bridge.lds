{
  global: Bridge*;
  local: *;
};
