"""Recordings of real servers, clients and attack tools in the lab, which the default model trains on."""
