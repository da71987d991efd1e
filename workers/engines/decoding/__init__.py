"""The rules of decoding that every engine shares."""
