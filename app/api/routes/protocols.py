"""The same turns in the protocols of other clients."""

from fastapi import APIRouter

router = APIRouter()
