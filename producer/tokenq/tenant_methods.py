"""The two clients' methods on tenants and their usage."""

from abc import ABC, abstractmethod
from typing import TypeVar, Unpack

from tokenq_schemas.tenants import TenantInfo, TenantOptions
from tokenq_schemas.usage import UsageFilter, UsageFilters, UsageRow
from tokenq_store.redis import erasing, tenants, usage
from tokenq_store.redis.scripts import Operation

T = TypeVar("T")


class TenantMethods(ABC):
    @abstractmethod
    def run(self, operation: Operation[T]) -> T: ...

    def usage(self, **filters: Unpack[UsageFilters]) -> list[UsageRow]:
        """The tokens of ended jobs, by day, tenant and model, in that order."""
        return self.run(usage.read(UsageFilter.model_validate(filters)))

    def tenants(self) -> list[TenantInfo]:
        """The registered tenants, by name."""
        return self.run(tenants.registered())

    def add_tenant(self, name: str, *, key: bool = True, **options: Unpack[TenantOptions]) -> str:
        """Register a tenant. Returns its key, which cannot be read again, or '' without `key`."""
        return self.run(tenants.add(name, options, key))

    def set_tenant(self, name: str, **options: Unpack[TenantOptions]) -> TenantInfo:
        """Change the weight or limits that are given. None lifts a limit."""
        return self.run(tenants.update(name, options))

    def rotate_key(self, tenant: str, overlap: float | None = 0) -> str:
        """A new key. The others work for `overlap` seconds more; with None, as they did."""
        return self.run(tenants.rotate(tenant, overlap))

    def revoke_keys(self, tenant: str, key_id: str | None = None) -> None:
        """End all of a tenant's keys or one, and the read tokens that they made."""
        self.run(tenants.revoke(tenant, key_id))

    def remove_tenant(self, name: str) -> None:
        """Remove its keys, weight and limits. Its jobs and usage stay."""
        self.run(tenants.remove(name))

    def erase_tenant(self, name: str) -> bool:
        """Remove it with all its data. False if the database's part has to wait for an archiver."""
        return self.run(erasing.erase(name))


class AsyncTenantMethods(ABC):
    @abstractmethod
    async def run(self, operation: Operation[T]) -> T: ...

    async def usage(self, **filters: Unpack[UsageFilters]) -> list[UsageRow]:
        return await self.run(usage.read(UsageFilter.model_validate(filters)))

    async def tenants(self) -> list[TenantInfo]:
        return await self.run(tenants.registered())

    async def add_tenant(
        self, name: str, *, key: bool = True, **options: Unpack[TenantOptions]
    ) -> str:
        return await self.run(tenants.add(name, options, key))

    async def set_tenant(self, name: str, **options: Unpack[TenantOptions]) -> TenantInfo:
        return await self.run(tenants.update(name, options))

    async def rotate_key(self, tenant: str, overlap: float | None = 0) -> str:
        return await self.run(tenants.rotate(tenant, overlap))

    async def revoke_keys(self, tenant: str, key_id: str | None = None) -> None:
        await self.run(tenants.revoke(tenant, key_id))

    async def remove_tenant(self, name: str) -> None:
        await self.run(tenants.remove(name))

    async def erase_tenant(self, name: str) -> bool:
        return await self.run(erasing.erase(name))
