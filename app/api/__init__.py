"""Thin routes: parse, call one service, encode."""
