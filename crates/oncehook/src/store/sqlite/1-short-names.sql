create view if not exists entitlements as select * from oncehook_entitlements;
create view if not exists subscriptions as select * from oncehook_subscriptions;
create view if not exists orders as select * from oncehook_orders;
create view if not exists accounts as select * from oncehook_accounts;
